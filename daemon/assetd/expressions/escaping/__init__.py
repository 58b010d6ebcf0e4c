"""Keeps printed data from becoming code. `places` has the method; each language has a scanner and its escapes."""
