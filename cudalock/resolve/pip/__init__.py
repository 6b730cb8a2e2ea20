"""The PyPI side of an attempt: which wheels may join, and what each needs."""
