"""What to train for a table."""
