"""Internal: the writes that make, grow and shrink a claim, and that undo a failed attempt."""
