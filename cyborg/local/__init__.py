"""Internal: cyborg-local, the whole system in one process, with a Placement of its own."""
