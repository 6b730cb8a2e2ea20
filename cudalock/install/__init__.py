"""`cudalock install` makes an environment equal to a lock, and `download` saves a lock's files."""
