"""Auditing the files that people already have, and starting a spec from one."""
