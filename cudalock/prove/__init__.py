"""`cudalock prove` installs a lock, runs it, and mends it until it works."""
