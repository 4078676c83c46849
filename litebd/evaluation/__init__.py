"""Scoring a defense on folders of images, and the report."""
