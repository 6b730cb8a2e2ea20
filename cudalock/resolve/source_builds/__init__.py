"""This package locks what it takes to build packages from source: tools, wheels and settings."""
