"""Measures the real daemon beside a floor or a peer, in one run. docs/performance.md has the method."""
