"""Apache TVM, through Relax to the CPU. Only `driver` imports the library."""

from oracles.backends.tvm.backend import Tvm

__all__ = ["Tvm"]
