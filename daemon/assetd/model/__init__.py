"""Plain values and the rules of their fields. Nothing here touches the database."""
