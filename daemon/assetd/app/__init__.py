"""Every action that a person or a program can ask for, once."""
