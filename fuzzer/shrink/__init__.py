"""Makes a failing program as simple as its failure allows."""
