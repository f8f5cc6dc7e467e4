"""Internal: where bitstreams come from, and what makes one usable. The API and the agent share it."""
