"""Internal: simulated hosts, standing in below the host layer."""
