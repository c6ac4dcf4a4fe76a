"""The backends by name."""

from oracles.backends import tensorrt
from oracles.backends.base import Backend
from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.onnxruntime_cuda import OnnxRuntimeCuda
from oracles.backends.openvino import OpenVino
from oracles.backends.reference import Reference
from oracles.backends.torch_mlir import TorchMlir
from oracles.backends.tvm import Tvm

BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (OnnxRuntime(), OnnxRuntimeCuda(), Reference(), *tensorrt.BACKENDS, TorchMlir(), Tvm(), OpenVino())
}


def register_backend(backend: Backend) -> None:
    if backend.name in BACKENDS:
        raise ValueError(f"there is already a backend named {backend.name!r}")
    BACKENDS[backend.name] = backend


# Always installed. Another backend is blamed only where one of these gives the expected result.
WITNESSES = (BACKENDS["onnxruntime"], BACKENDS["reference"])
