"""What drivers build on: their device_spec lines, their records on disk, and cached images."""
