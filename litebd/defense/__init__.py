"""Upscaling, band filtering, edge enhancement and the rules that decide between them."""
