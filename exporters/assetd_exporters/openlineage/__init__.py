"""Sends lineage events to an OpenLineage endpoint."""
