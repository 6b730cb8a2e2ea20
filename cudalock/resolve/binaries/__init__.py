"""This package brings what binaries need into the search, reading those that no manifest has."""
