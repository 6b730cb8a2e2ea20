"""This package works out which packages a set of environment files would install."""
