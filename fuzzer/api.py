"""The public Python API, for plugins and for tests. Every other module is private and may change."""

from generators.strategies import programs
from oracles.backends.base import Backend, Failed, Output, Refused, Result, Unavailable
from oracles.backends.registry import register_backend
from oracles.verdicts import Depth, Installation

__all__ = [
    "Backend",
    "Depth",
    "Failed",
    "Installation",
    "Output",
    "Refused",
    "Result",
    "Unavailable",
    "programs",
    "register_backend",
]
