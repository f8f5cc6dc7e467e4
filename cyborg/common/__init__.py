"""Internal: time, files, ports, background loops and waiting, shared by the services."""
