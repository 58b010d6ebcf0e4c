"""The built-in task types, one module per family."""
