"""Internal: who is calling, and what policy lets them do."""
