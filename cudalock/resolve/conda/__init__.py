"""The conda side of an attempt: which builds may join, and solving for them."""
