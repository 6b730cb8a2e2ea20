"""This package searches for the packages of one environment. `environment` is the way in."""
