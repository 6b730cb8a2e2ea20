"""This package turns a successful attempt into the contents of a lock."""
