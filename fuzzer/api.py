"""The public Python API, for plugins and for tests. Every other module is private and may change."""

from fuzzer.assertions import assert_exports
from fuzzer.models.in_process import BugFound
from fuzzer.models.live import export, model_inputs
from fuzzer.models.live_compare import assert_matches
from generators.catalogue import Args, op
from generators.grow.draw import Draw
from generators.grow.strategies import programs
from oracles.backends.base import Backend, Failed, Refused, Result, Unavailable
from oracles.backends.registry import register_backend
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Output
from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool

__all__ = [
    "Args",
    "Backend",
    "BugFound",
    "Contract",
    "Depth",
    "Draw",
    "Failed",
    "Installation",
    "Output",
    "Refused",
    "Result",
    "Tool",
    "Unavailable",
    "assert_exports",
    "assert_matches",
    "export",
    "model_inputs",
    "op",
    "programs",
    "register_backend",
    "register_transform",
]
