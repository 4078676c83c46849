"""What is scored against what, and the records that come of it."""
