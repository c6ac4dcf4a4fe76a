"""Whose fault a failure is: the experiments, and the code that reads them."""
