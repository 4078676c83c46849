"""The one report that `evaluate` and `drill` share."""
