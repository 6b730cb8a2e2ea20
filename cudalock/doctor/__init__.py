"""`cudalock doctor` audits an installed environment as this host would load it."""
