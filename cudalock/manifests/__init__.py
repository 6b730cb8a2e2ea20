"""What is known about toolkits, components, framework builds and hardware."""
