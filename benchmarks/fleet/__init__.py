"""What a fleet costs the conductors and Placement. doc/admin/scaling.md says how to run these."""
