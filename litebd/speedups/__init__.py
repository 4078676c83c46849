"""Rewrites that speed a network up for inference and leave its function as it is."""
