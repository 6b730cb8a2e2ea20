"""HTTP, the disk cache, and the user's own index settings."""
