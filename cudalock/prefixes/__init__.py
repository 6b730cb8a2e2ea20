"""This package finds a project's environment, and keeps what `install` did there."""
