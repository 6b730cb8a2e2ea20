"""These rules need an installed environment: its files, and what the loader would do with them."""
