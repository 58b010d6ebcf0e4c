"""Escapes printed values, so that data never becomes code. Start at `places`; each language has its own module."""
