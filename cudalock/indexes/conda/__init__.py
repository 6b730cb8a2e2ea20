"""conda channels and the solver for them."""
