"""The `fuzz` command: a thin layer that parses, calls and prints. It imports none of the libraries under test."""

from fuzzer.cli.app import main

__all__ = ["main"]
