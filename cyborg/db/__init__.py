"""Internal: tables, queries and migrations."""
