"""TensorRT, as deep as the machine allows. Importing this loads neither TensorRT nor CUDA."""

from oracles.backends.base import Backend
from oracles.backends.tensorrt.backend import TensorRT

# TensorRT times its kernels while it builds; TensorRT-RTX leaves that until the engine runs.
BACKENDS: tuple[Backend, ...] = (
    TensorRT("tensorrt", module="tensorrt", oldest=10, cost=2000.0),
    TensorRT("tensorrt-rtx", module="tensorrt_rtx", oldest=1, cost=40.0),
)
