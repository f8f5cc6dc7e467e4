"""Crypto and compression cards."""
