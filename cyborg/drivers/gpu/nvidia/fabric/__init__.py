"""Boards whose GPUs are linked by NVSwitches."""
