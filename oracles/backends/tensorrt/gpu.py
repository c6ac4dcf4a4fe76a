"""Depth 3: run an engine on a GPU through Polygraphy."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from oracles.backends.tensorrt.library import Parsed, TensorRTError, create, numpy_dtype, numpy_name


def pip_runtime_folders() -> list[str]:
    """Where pip has put the CUDA runtime. Polygraphy knows only the layout of CUDA 12's wheel."""
    pattern = "bin/**/cudart64_*.dll" if sys.platform == "win32" else "lib/libcudart.so*"
    return [str(file.parent) for root in sys.path for file in Path(root).glob(f"nvidia/cu[0-9]*/{pattern}")]


def load_cuda_runtime() -> None:
    from polygraphy import cuda

    if cuda.cuda.G_CUDA is not None:
        return
    variable = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    folders = [*os.environ.get(variable, "").split(os.pathsep), *pip_runtime_folders()]
    os.environ[variable] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    cuda.wrapper()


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


def runner_error(parsed: Parsed, complaint: str) -> str:
    """TensorRT's log has the cause. A CUDA error is never dropped for it, since that spoils the process."""
    complaint = complaint.partition(". To figure out")[0]
    if complaint.startswith("CUDA Error") and parsed.log.errors:
        return f"{parsed.first_error(complaint)}; then {complaint}"
    return parsed.first_error(complaint)


def run_engine(parsed: Parsed, plan: Any) -> list[np.ndarray]:
    if any(numpy_name(tensor.dtype) in ("int4", "float4_e2m1fn") for tensor in parsed.inputs + parsed.outputs):
        raise TensorRTError("packed 4-bit inputs and outputs are not supported by this runner")
    runner_class = polygraphy_runner(parsed.trt)
    from polygraphy.cuda import DeviceArray
    from polygraphy.exception import PolygraphyException

    parsed.log.errors.clear()
    runtime = create(parsed.trt, "Runtime")
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise TensorRTError(parsed.first_error("the engine does not load on this machine"))
    feeds = {name: to_buffer(values) for name, values in parsed.feeds.items()}
    try:
        load_cuda_runtime()
        with runner_class(engine) as runner:
            on_device = runner.output_allocator.buffers
            try:
                # Polygraphy would give an empty output a null address, which TensorRT takes for a failed allocation.
                on_device |= {out.name: DeviceArray.raw() for out in parsed.outputs}
                buffers = runner.infer(feeds, check_inputs=False, return_raw_buffers=True)
            finally:
                for buffer in on_device.values():  # the runner frees only its inputs
                    buffer.free()
    except PolygraphyException as error:
        raise TensorRTError(runner_error(parsed, str(error))) from error
    return [from_buffer(buffers[out.name], numpy_name(engine.get_tensor_dtype(out.name))) for out in parsed.outputs]
