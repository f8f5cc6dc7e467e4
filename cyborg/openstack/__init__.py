"""Internal: clients of the other OpenStack services."""
