"""Internal: time, background loops and waiting, shared by the services."""
