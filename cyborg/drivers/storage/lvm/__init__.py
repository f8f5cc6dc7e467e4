"""Logical volumes from a delegated LVM volume group."""
