"""NVMe disks, passed through whole and erased between tenants."""
