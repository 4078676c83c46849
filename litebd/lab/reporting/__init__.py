"""The tables, the plots and the results pages."""
