"""Internal: what the commands of cyborg-manage do. They read the database; only the conductor writes."""
