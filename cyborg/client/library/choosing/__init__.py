"""Internal: which host and providers a claim should take."""
