"""Internal: the OpenAPI document."""
