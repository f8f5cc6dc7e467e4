"""NVMe disks, and stores of volumes."""
