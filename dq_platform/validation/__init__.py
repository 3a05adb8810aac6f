"""Turns a declaration, a delivery and what it is compared with into valid rows, rejected rows and verdicts.

It opens no store and needs no project.
"""
