"""Accelerator requests: creating, binding and releasing them."""
