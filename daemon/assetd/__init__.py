"""Starts flows when data assets change, and ships their lineage."""
