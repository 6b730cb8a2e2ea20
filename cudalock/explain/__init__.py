"""`cudalock explain` names the cause of a pasted error."""
