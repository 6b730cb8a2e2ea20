"""From a spec to a lock. `flow.resolve` and `staleness.check` are the ways in."""
