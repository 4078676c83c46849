"""Attacks, victims and experiments: everything that measures the defense and never serves."""
