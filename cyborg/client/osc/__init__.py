"""Internal: the `openstack accelerator` commands."""
