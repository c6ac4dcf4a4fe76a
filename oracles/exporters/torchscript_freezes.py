"""Finds what the tracer has frozen: a tensor or a size that became a Python value, and is another for other inputs."""

import itertools
import math
import sys
import traceback
import warnings
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from oracles import messages
from oracles.exporters.base import Inputs, Request
from oracles.exporters.freezing import Comparisons, Freeze, is_close, is_in_torch

_CONVERSIONS = frozenset(
    """__bool__ __int__ __index__ __float__ __complex__ __contains__ __array__ item tolist numpy is_nonzero equal
    allclose""".split()  # noqa: SIM905
)
_COMPARISONS = frozenset(["lt", "le", "gt", "ge", "eq", "ne"])
_RELAYS = ("overrides.py", "_tensor.py")  # torch's files between a conversion and the line that asks for it
_LONGEST_VALUE = 40


def jit_trace(module: torch.nn.Module, inputs: Inputs) -> Any:
    """From torch 2.16 on, only its own module has that function."""
    return torch.jit._trace.trace(module, inputs, check_trace=False, strict=False)


def freeze(request: Request, inputs: Inputs, expected: Sequence[np.ndarray]) -> Freeze | None:
    example, other = (_Tracing(request, one) for one in (request.inputs, inputs))
    if example.graph is not None and example.gives(other.tensors, expected):
        return None  # whatever it froze does no harm here
    for before, now in zip(example.conversions, other.conversions, strict=False):
        if before.value != now.value:
            return Freeze.at(f"this is {before.short}, and here it is {now.short}", before.stack)
    if example.graph is None:
        return None
    return Freeze("a size inside one of torch's own functions is that of the example")


def comparisons(request: Request, inputs: Inputs) -> Comparisons:
    tracing = _Tracing(request, inputs)
    return Comparisons(tracing.margins, tuple(tracing.thresholds))


@dataclass(frozen=True)
class _Conversion:
    value: str
    stack: Sequence[traceback.FrameSummary]

    @property
    def short(self) -> str:
        return messages.first_line(self.value, _LONGEST_VALUE)


class _Tracing(TorchFunctionMode):
    """One trace of the model. While it is traced a size is a tensor too, so its conversions show here."""

    def __init__(self, request: Request, inputs: Inputs) -> None:
        super().__init__()
        self.conversions: list[_Conversion] = []
        self.margins: dict[Hashable, float] = {}
        self.thresholds: list[float] = []
        leaves, shape = pytree.tree_flatten(inputs)
        self.tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]

        def run(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given = iter(tensors)
            traced = pytree.tree_unflatten([next(given) if torch.is_tensor(one) else one for one in leaves], shape)
            with self:
                result = request.call(request.module, traced)
            return tuple(torch.as_tensor(leaf) for leaf in pytree.tree_leaves(result) if leaf is not None)

        # As a module, or the tracer would not take the model's parameters.
        holder = type("Holder", (torch.nn.Module,), {"forward": lambda _, *tensors: run(*tensors)})()
        holder.model = request.module
        self.graph = None
        with warnings.catch_warnings(), suppress(RuntimeError):  # torch.jit.trace takes less than the exporter does
            warnings.simplefilter("ignore")
            copies = tuple(tensor.clone() for tensor in self.tensors)
            self.graph = jit_trace(holder, copies)

    def gives(self, tensors: Sequence[torch.Tensor], expected: Sequence[np.ndarray]) -> bool:
        assert self.graph is not None
        try:
            with torch.no_grad(), torch.jit.optimized_execution(False):
                outputs = self.graph(*tensors)
        except RuntimeError:
            return False
        return is_close(outputs, expected)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        if name.strip("_") in _COMPARISONS and torch.is_tensor(result) and result.ndim == 0:
            self._note_comparison(*args[:2])
        if name in _CONVERSIONS:
            stack = traceback.extract_stack()[:-1]
            while is_in_torch(stack[-1]) and stack[-1].filename.endswith(_RELAYS):
                stack.pop()
            value = result.tolist() if isinstance(result, np.ndarray) else result
            self.conversions.append(_Conversion(repr(value), stack))
        return result

    def _note_comparison(self, left: torch.Tensor, right: Any = 0) -> None:
        if left.is_floating_point():
            self.thresholds += [right] if isinstance(right, int | float) and math.isfinite(right) else []
        else:
            calls = traceback.walk_stack(sys._getframe())
            model_calls = itertools.takewhile(lambda call: call[0].f_code.co_name != "_call_impl", calls)
            place = tuple((frame.f_code, frame.f_lasti) for frame, _ in model_calls)
            self.margins.setdefault(place, float(left) - float(right))
