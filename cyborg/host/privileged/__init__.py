"""The line between the agent and its privileged helper."""
