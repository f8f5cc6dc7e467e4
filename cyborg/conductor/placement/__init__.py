"""Making Placement follow the records."""
