"""GPUs that are divided into vGPUs or MIG instances."""
