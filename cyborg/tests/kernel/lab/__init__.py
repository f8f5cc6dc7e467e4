"""What runs on this machine to build, boot and reach the guest."""
