"""Applies reports: assets, their events, lineage and the graph."""
