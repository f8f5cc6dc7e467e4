"""Internal: what the commands of cyborg-manage do. They only read; the conductor writes."""
