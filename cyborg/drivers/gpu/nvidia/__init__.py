"""NVIDIA GPUs: whole, as vGPUs of one type, or sliced on demand."""
