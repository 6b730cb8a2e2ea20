"""This package queries conda channels, solves over them and reads their packages."""
