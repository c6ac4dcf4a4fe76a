"""A program as plain data: its type, dtypes, values, traits, JSON and source. Imports nothing heavy."""
