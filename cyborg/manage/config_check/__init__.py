"""Internal: cyborg-manage check-config."""
