"""Turns the OpenLineage events of other tools into reports."""
