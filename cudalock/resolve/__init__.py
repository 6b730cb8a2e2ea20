"""This package turns a spec into a lock. `flow.resolve` and `staleness.check` are the ways in."""
