"""The report that `evaluate` and `drill` share, and that of `audit`."""
