"""Compiles and runs an ONNX model with TVM. This file is also the text of the repro script."""

import contextlib
import io
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

os.environ["TVM_NUM_THREADS"] = "1"

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

IMPORT, COMPILE, RUN = "import", "compile", "run"


class StageError(RuntimeError):
    def __init__(self, stage: str, reason: object) -> None:
        super().__init__(f"{stage}: {reason}")
        self.stage, self.reason = stage, str(reason)


def call(stage: str, function: Callable[..., Any], *args: Any) -> Any:
    """One call into TVM, which raises exceptions of every type."""
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            return function(*args)
        except MemoryError:
            raise
        except Exception as error:
            raise StageError(stage, error) from error


def to_relax(model: bytes) -> Any:
    return call(IMPORT, from_onnx, onnx.load_from_string(model))


def to_array(value: Any) -> np.ndarray:
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy()
    return np.asarray(value, np.int64 if isinstance(value, tuple) else None)  # a shape, or a scalar


def run(model: bytes, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    module = call(COMPILE, relax.transform.DecomposeOpsForInference(), to_relax(model))
    machine = call(COMPILE, relax.VirtualMachine, call(COMPILE, tvm.compile, module, "llvm"), tvm.cpu())
    graph = onnx.load_from_string(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [tvm.runtime.tensor(feeds[value.name]) for value in graph.input if value.name not in weights]
    result = call(RUN, machine["main"], *inputs)
    several = len(graph.output) > 1 or isinstance(result, tvm.ir.Array)
    return [to_array(value) for value in (result if several else [result])]
