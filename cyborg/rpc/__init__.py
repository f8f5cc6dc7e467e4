"""Internal: the transport, and typed clients of the conductor and the agent."""
