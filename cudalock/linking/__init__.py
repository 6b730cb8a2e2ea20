"""This package says whether binaries link. `facts` is its one record, and `judge` its one judge."""
