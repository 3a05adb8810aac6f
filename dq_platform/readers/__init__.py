"""Turns bytes into typed rows, by one set of rules.

A file is cut into blocks that can be read in any order and in any process. Every engine reads its blocks with this
code, which is why a file's size cannot change what it says.
"""
