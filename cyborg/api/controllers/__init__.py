"""Internal: the pecan controllers, one module for each resource. root.py puts them together."""
