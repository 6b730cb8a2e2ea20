"""`cudalock check` audits environment files without using the network."""
