"""The trigger types, and the two loops that turn events and time into queued executions."""
