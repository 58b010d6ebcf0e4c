"""What an operator needs over time: status, metrics and retention."""
