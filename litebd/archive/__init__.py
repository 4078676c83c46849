"""The stored format: its settings and manifest, and building and opening an archive."""
