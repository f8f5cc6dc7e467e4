"""This Cyborg and Cyborg 17, one after the other, on the same servers. See doc/reference/performance.md."""
