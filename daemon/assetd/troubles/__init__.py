"""Finds what is wrong, and which cause explains what."""
