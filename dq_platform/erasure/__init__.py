"""Finds the rows of some subjects wherever the platform has written them, and takes them out."""
