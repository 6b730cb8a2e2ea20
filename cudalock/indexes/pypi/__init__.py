"""This package reads Python package indexes and the files that they list."""
