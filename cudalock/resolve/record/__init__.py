"""A successful attempt as the contents of a lock."""
