"""`cudalock init` writes a first spec, for this host or from an environment file."""
