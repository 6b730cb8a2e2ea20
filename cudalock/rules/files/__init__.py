"""These rules need environment files: their indexes, their channels and what they leave open."""
