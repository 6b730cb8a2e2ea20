"""Python package indexes and the resolver for them."""
