"""The processes in which everything under test runs."""
