"""Internal: the WSGI layers around the REST API."""
