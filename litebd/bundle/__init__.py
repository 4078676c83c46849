"""An archive: its settings, building it, opening it and serving it."""
