"""What the agent keeps on its host's disk."""
