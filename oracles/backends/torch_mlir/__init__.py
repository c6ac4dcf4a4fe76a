"""torch-mlir, through linalg to machine code. Only `driver` imports the library."""

from oracles.backends.torch_mlir.backend import TorchMlir

__all__ = ["TorchMlir"]
