"""Accelerator management for OpenStack. Only `cyborg.client` is a public Python interface."""
