"""Internal: the OpenAPI document. It is imported only when someone asks for that."""
