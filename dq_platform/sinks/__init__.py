"""Copies of the served rows outside the lake: files, and tables in other databases."""
