"""What the oracles say, as plain data. Imports nothing heavy."""
