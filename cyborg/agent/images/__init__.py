"""Fetching, verifying and loading the images of programmable devices."""
