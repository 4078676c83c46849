"""Find what some images share, and estimate it as a trigger. This sees pixels alone."""
