"""Internal: cyborg-manage discover."""
