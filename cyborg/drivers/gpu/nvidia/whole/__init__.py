"""GPUs that are passed through whole."""
