"""Compiles and runs an ONNX model with OpenVINO. This file is also the text of the repro script."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ml_dtypes
import numpy as np
import onnx
import openvino as ov

IMPORT, COMPILE, RUN = "import", "compile", "run"

# Left to itself, it computes in bfloat16 or float16 on processors that have them.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": 1}


class StageError(RuntimeError):
    def __init__(self, stage: str, reason: object) -> None:
        super().__init__(f"{stage}: {reason}")
        self.stage, self.reason = stage, str(reason)


def call(stage: str, function: Callable[..., Any], *args: Any) -> Any:
    """One call into OpenVINO, whose front ends have exception types of their own."""
    try:
        return function(*args)
    except (MemoryError, TypeError):  # a TypeError is about the call, not the model
        raise
    except Exception as error:
        raise StageError(stage, error) from error


@functools.cache
def core() -> Any:
    return ov.Core()


def read(model: bytes) -> Any:
    return call(IMPORT, core().read_model, model)


def to_tensor(array: np.ndarray) -> Any:
    if array.dtype != ml_dtypes.bfloat16:
        return ov.Tensor(np.array(array, order="C").view(array.dtype.name))  # it refuses `longlong`, the other int64
    tensor = ov.Tensor(ov.Type.bf16, array.shape)
    tensor.data.view(array.dtype)[...] = array
    return tensor


def to_array(tensor: Any) -> np.ndarray:
    array = np.array(tensor.data)
    return array.view(ml_dtypes.bfloat16) if tensor.element_type == ov.Type.bf16 else array


def run(model: bytes, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    compiled = call(COMPILE, core().compile_model, read(model), "CPU", SETTINGS)
    request = call(COMPILE, compiled.create_infer_request)
    graph = onnx.load_from_string(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    if len(names) != len(compiled.inputs):  # it has dropped some. Otherwise go by position: it also renames them
        names = [next(iter(port.names & feeds.keys()), "") for port in compiled.inputs]
    if not all(names):
        raise NotImplementedError("cannot tell which of the model's inputs OpenVINO has kept")
    for position, name in enumerate(names):
        call(RUN, request.set_input_tensor, position, to_tensor(feeds[name]))
    call(RUN, request.infer)
    return [to_array(tensor) for tensor in request.output_tensors]
