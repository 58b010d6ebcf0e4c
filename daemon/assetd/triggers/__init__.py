"""Turns events and time into queued executions."""
