"""Internal: the WSME types of bodies, query parameters and answers."""
