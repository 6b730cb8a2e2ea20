"""This package keeps a project's lock folder. `flow.resolve` and `staleness.check` lead in."""
