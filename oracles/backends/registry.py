"""The backends by name."""

from oracles.backends import tensorrt
from oracles.backends.base import Backend
from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.onnxruntime_cuda import OnnxRuntimeCuda
from oracles.backends.onnxruntime_webgpu import OnnxRuntimeWebGpu
from oracles.backends.openvino import OpenVino
from oracles.backends.reference import Reference
from oracles.backends.torch_mlir import TorchMlir
from oracles.backends.tvm import Tvm
from oracles.results.failures import Failure

BACKENDS: dict[str, Backend] = {
    backend.name: backend
    for backend in (
        OnnxRuntime(),
        OnnxRuntimeCuda(),
        OnnxRuntimeWebGpu(),
        Reference(),
        *tensorrt.BACKENDS,
        TorchMlir(),
        Tvm(),
        OpenVino(),
    )
}


def register_backend(backend: Backend) -> None:
    if backend.name in BACKENDS:
        raise ValueError(f"there is already a backend named {backend.name!r}")
    BACKENDS[backend.name] = backend


# Always installed. Another backend is blamed only where one of these gives the expected result.
FAST_WITNESS, REFERENCE = WITNESSES = BACKENDS["onnxruntime"], BACKENDS["reference"]


def witnesses_for(failure: Failure) -> tuple[Backend, ...]:
    """The fast one first, unless it is the one that is wrong."""
    return (REFERENCE,) if failure.backend == FAST_WITNESS.name and not failure.optimized else WITNESSES
