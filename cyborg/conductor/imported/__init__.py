"""Finishing a take-over: matching the records of Cyborg 17 to the agents' first reports."""
