"""Runs programs in eager PyTorch, which is the judge of what is valid."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from generators.catalogue import require_catalogued
from generators.dtypes import DTYPES
from generators.program import Call, Program, Tensor
from generators.render import render_class, render_expression
from generators.undefined import Watcher
from generators.values import from_array, to_array

MAX_ELEMENTS = 20_000  # in any one result; bounds the work of a case


class Rejected(Exception):
    """PyTorch does not accept the call, or does not promise its result."""


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def array_to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    # An empty array would bring its own strides, which the same tensor in a repro script does not have.
    return torch.from_numpy(array.copy()).clone(memory_format=torch.contiguous_format)


def torch_to_array(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return tensor.view(torch.int16).numpy().view("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()


def to_torch(tensor: Tensor) -> torch.Tensor:
    return array_to_torch(to_array(tensor))


def from_torch(tensor: torch.Tensor) -> Tensor:
    return from_array(torch_to_array(tensor))


def build_module(program: Program) -> torch.nn.Module:
    require_catalogued(program)
    namespace = _namespace()
    exec(compile(render_class(program), "<program>", "exec"), namespace)
    return namespace["Model"]().eval()


def input_sets(program: Program) -> list[tuple[torch.Tensor, ...]]:
    runs = zip(*((leaf.value, *leaf.more_values) for leaf in program.inputs), strict=True)
    return [tuple(map(to_torch, run)) for run in runs] or [()]


def run_call(call: Call, values: dict[str, torch.Tensor]) -> Any:
    """What one call returns: nothing, a tensor or a sequence of them."""
    code = compile(render_expression(call), "<call>", "exec" if call.spelling == "[]=" else "eval")
    with _strictly():
        result = eval(code, _namespace(), values)
    for tensor in as_tensors(result):
        if not torch.is_tensor(tensor) or dtype_name(tensor) not in DTYPES or tensor.numel() > MAX_ELEMENTS:
            raise Rejected("the result is not a small tensor of a known dtype")
    return result


def as_tensors(result: Any) -> tuple[torch.Tensor, ...]:
    return () if result is None else tuple(result) if isinstance(result, tuple | list) else (result,)


def trace(program: Program, run: int = 0) -> dict[str, Tensor]:
    """Every value by name, as it was when it was made. Raises `Rejected` unless the program is valid and defined."""
    require_catalogued(program)
    seen = {leaf.name: leaf.more_values[run - 1] if run and leaf.more_values else leaf.value for leaf in program.leaves}
    leaves = {name: to_torch(value) for name, value in seen.items()}
    values = dict(leaves)
    for call in program.calls:
        result = run_call(call, values)
        tensors = as_tensors(result)
        if len(tensors) != len(call.results) or call.unpacks != isinstance(result, tuple | list):
            raise Rejected("the call returns another number of results")
        values.update(zip(call.results, tensors, strict=True))
        seen.update(zip(call.results, map(from_torch, tensors), strict=True))
    if any(tensor._version for tensor in leaves.values()):
        raise Rejected("the program writes to a leaf, which an ONNX model cannot do")
    return seen


@contextmanager
def _strictly() -> Iterator[None]:
    watcher = Watcher()
    try:
        with watcher:
            yield
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, ArithmeticError, AttributeError) as error:
        raise Rejected(str(error)) from error
    if reason := watcher.verdict():
        raise Rejected(reason)


def _namespace() -> dict[str, Any]:
    return {"__name__": "program", "torch": torch, "F": torch.nn.functional, "inf": math.inf, "nan": math.nan}
