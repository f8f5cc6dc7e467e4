"""Pulling tasks from the conductor, and running them safely."""
