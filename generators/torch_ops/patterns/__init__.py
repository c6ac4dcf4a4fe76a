"""Shapes of graph that optimizers look for, and their near misses. Each is made of catalogued calls."""
