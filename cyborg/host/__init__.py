"""Internal: Linux, as the drivers see it."""
