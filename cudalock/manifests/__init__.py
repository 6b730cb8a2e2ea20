"""This package holds what is known about toolkits, components, framework builds and hardware."""
