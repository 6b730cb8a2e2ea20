"""`cudalock verify` reads a lock's binaries to show that they link."""
