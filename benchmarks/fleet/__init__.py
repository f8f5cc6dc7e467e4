"""What a fleet costs the conductors and Placement. doc/reference/performance.md has the figures."""
