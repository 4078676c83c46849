"""A classifier from a file, seen only as pixels in and scores out."""
