"""This package explains a search: why it refused, what would mend that, and what it held back."""
