"""Writes the scripts that show a failure with nothing but the libraries under test."""
