"""Internal: the only writer of the database, of Placement and of events for Nova."""
