"""This package turns indexes and artifacts into manifest rows."""
