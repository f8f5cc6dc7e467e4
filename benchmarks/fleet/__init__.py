"""What a fleet costs the conductors and Placement. doc/scaling.md says how to run these."""
