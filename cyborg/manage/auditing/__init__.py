"""Internal: cyborg-manage audit."""
