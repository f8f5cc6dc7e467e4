"""Volumes from a delegated logical-volume store of an SPDK target."""
