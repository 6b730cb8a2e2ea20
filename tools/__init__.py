"""Programs that maintain the data which cudalock ships."""
