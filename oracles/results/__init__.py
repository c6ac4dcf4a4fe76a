"""What the oracles say, as plain data."""
