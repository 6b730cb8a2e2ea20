"""Turning indexes and artifacts into manifest rows."""
