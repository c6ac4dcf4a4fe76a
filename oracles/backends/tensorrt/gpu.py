"""Depth 3: run an engine on a GPU through Polygraphy."""

import ctypes
import importlib
import sys
from typing import Any

import numpy as np

from oracles.backends.tensorrt.library import Parsed, TensorRTError, numpy_dtype, numpy_name


def has_gpu() -> bool:
    """Ask the driver. This starts CUDA, which does not survive a fork."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def polygraphy_runner(trt: Any) -> Any:
    from polygraphy import config

    config.AUTOINSTALL_DEPS = False
    config.USE_TENSORRT_RTX = trt.__name__ == "tensorrt_rtx"
    from polygraphy.backend.trt import TrtRunner
    from polygraphy.logger import G_LOGGER
    from polygraphy.mod.trt_importer import lazy_import_trt

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    # Polygraphy chooses between the two packages once, on import, and a process may test both.
    for name in ("backend.trt.runner", "backend.trt.util", "datatype.tensorrt"):
        vars(importlib.import_module(f"polygraphy.{name}"))["trt"] = lazy_import_trt()
    return TrtRunner


def to_buffer(values: np.ndarray) -> Any:
    """Tensors travel as bytes with a shape, since Polygraphy cannot pass bfloat16 through NumPy."""
    from polygraphy.common import FormattedArray

    return FormattedArray(np.ascontiguousarray(values).reshape(-1).view(np.uint8), values.shape)


def from_buffer(buffer: Any, dtype: str) -> np.ndarray:
    return buffer.array.view(numpy_dtype(dtype)).reshape(tuple(buffer.shape)).copy()


def run_engine(parsed: Parsed, plan: Any) -> list[np.ndarray]:
    if any(numpy_name(tensor.dtype) in ("int4", "float4_e2m1fn") for tensor in parsed.inputs + parsed.outputs):
        raise TensorRTError("packed 4-bit inputs and outputs are not supported by this runner")
    runner_class = polygraphy_runner(parsed.trt)
    from polygraphy.cuda import DeviceArray
    from polygraphy.exception import PolygraphyException

    parsed.log.errors.clear()
    runtime = parsed.trt.Runtime(parsed.log)
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise TensorRTError(parsed.first_error("the engine does not load on this machine"))
    feeds = {name: to_buffer(values) for name, values in parsed.feeds.items()}
    try:
        with runner_class(engine) as runner:
            # Polygraphy would give an empty output a null address, which TensorRT takes for a failed allocation.
            on_device = runner.output_allocator.buffers
            on_device |= {out.name: DeviceArray.raw() for out in parsed.outputs}
            buffers = runner.infer(feeds, check_inputs=False, return_raw_buffers=True)
            for buffer in on_device.values():  # the runner frees only its inputs
                buffer.free()
    except PolygraphyException as error:
        raise TensorRTError(parsed.first_error(str(error))) from error
    return [from_buffer(buffers[out.name], numpy_name(engine.get_tensor_dtype(out.name))) for out in parsed.outputs]
