"""The edits that the rules try on an image."""
