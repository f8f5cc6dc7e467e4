"""Measurements that are too slow, or too much a matter of degree, to be tests."""
