"""Importing the database of the Cyborg that this one replaces. Internal."""
