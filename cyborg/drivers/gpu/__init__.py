"""GPUs and AI processors."""
