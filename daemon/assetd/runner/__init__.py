"""Claims executions and runs their tasks."""
