"""Internal: entry points; wiring only."""
