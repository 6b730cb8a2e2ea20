"""This package looks at a solution for what the solver did not know, so that it can try again."""
