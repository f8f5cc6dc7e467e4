"""Internal: what a provider can give, and which choice is best. No I/O."""
