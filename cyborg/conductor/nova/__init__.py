"""What the conductor tells Nova, and asks it."""
