"""`cudalock run` starts a program so that the environment's CUDA libraries win."""
