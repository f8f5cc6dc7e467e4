"""Internal: reports one host's hardware and runs the operations on it."""
