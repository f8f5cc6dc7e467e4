"""Internal: why a profile finds no host."""
