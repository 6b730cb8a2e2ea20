"""Words for what the search found: refusals, their fixes, and what is held back."""
