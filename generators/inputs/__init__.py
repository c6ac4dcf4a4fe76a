"""Other inputs for a model, made from one example. NumPy only."""
