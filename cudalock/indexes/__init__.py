"""This package reads Python indexes and conda channels, with the user's own settings."""
