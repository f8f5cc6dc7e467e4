"""Internal: the REST API."""
