"""NVIDIA's own software on the host: its kernel module, libraries and programs."""
