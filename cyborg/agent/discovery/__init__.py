"""Scanning the host's hardware for its report."""
