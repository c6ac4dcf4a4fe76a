"""Records what eager PyTorch runs, with copies of the values that go in and come out."""

import itertools
import sys
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from generators.eager.aten_mode import AtenMode, call_torch, is_special
from generators.program.program import map_atoms

_WHOLE_BLOCKS = {F.multi_head_attention_forward}  # watched from inside
_REDISPATCH = getattr(torch.overrides, "redispatch_function", None)  # older versions of torch have none


@dataclass(frozen=True)
class Place:
    """Where in a user's model a call is made. Either part may be unknown."""

    line: str = ""
    module: str = ""


@dataclass(frozen=True)
class RecordedCall:
    """Its tensors are copies. A value that one call makes and another reads is the same object in both."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class _Recorder:
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.calls: list[RecordedCall] = []
        # By a tensor's id: its copy, its version then, and the tensor itself, so that the id stays its own.
        self._copies: dict[int, tuple[torch.Tensor, int, torch.Tensor]] = {}

    def _record(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        args_before = map_atoms(tuple(args), self._copy_of)
        kwargs_before = {key: map_atoms(value, self._copy_of) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
        self.calls.append(RecordedCall(function, args_before, kwargs_before, map_atoms(result, self._new_copy)))
        return result

    def _copy_of(self, value: Any) -> Any:
        if torch.is_tensor(value) and id(value) in self._copies:
            copy, version, _ = self._copies[id(value)]
            if self._is_unchanged(value, copy, version):
                return copy
        return self._new_copy(value)

    def _new_copy(self, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        copy = self._snapshot(value)
        self._copies[id(value)] = copy, value._version, value
        return copy

    def _snapshot(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    def _is_unchanged(self, tensor: torch.Tensor, copy: torch.Tensor, version: int) -> bool:
        return bool(tensor._version == version)


class AtenRecorder(_Recorder, AtenMode):
    """Records the ATen ops that calls come down to."""

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._record(func, args, kwargs)

    def _is_unchanged(self, tensor: torch.Tensor, copy: torch.Tensor, version: int) -> bool:
        return same_values(tensor, copy)  # this far down, a write does not count as a new version


class FunctionWatcher(TorchFunctionMode):
    """Sees the calls that a model makes to some of torch's functions."""

    def __init__(self, functions: Container[Any]) -> None:
        super().__init__()
        self._functions = functions

    def on_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _WHOLE_BLOCKS and _REDISPATCH:
            with self:
                return call_torch(_REDISPATCH, (func, types, args, kwargs), {})
        if func in self._functions and not is_special(args):
            return self.on_call(func, args, kwargs or {})
        return call_torch(func, args, kwargs or {})


class FunctionRecorder(_Recorder, FunctionWatcher):
    def __init__(self, functions: Container[Any], locate: Callable[[FrameType], Place]) -> None:
        super().__init__(functions)
        self.places: list[Place] = []  # of each call
        self._locate = locate

    def on_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = self._record(func, args, kwargs)
        self.places.append(self._locate(sys._getframe(2)))
        return result

    def _snapshot(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, torch.nn.Parameter):  # large, and not written to
            return torch.nn.Parameter(tensor.detach(), requires_grad=False)
        return tensor.detach().clone()


class OneResultReplaced(FunctionWatcher):
    """Gives the call with this index, among those that a `FunctionRecorder` sees, another result."""

    def __init__(self, functions: Container[Any], index: int, tensors: Sequence[torch.Tensor]) -> None:
        super().__init__(functions)
        self._index, self._tensors, self._count = index, tensors, itertools.count()

    def on_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if next(self._count) != self._index:
            return call_torch(func, args, kwargs)
        versions = [(tensor, tensor._version) for tensor in args[:1] if torch.is_tensor(tensor)]
        result = call_torch(func, args, kwargs)
        if any(tensor._version != version for tensor, version in versions):  # it writes in place
            return call_torch(torch.Tensor.copy_, (args[0], self._tensors[0]), {})
        return self._tensors[0] if torch.is_tensor(result) else type(result)(self._tensors)


def same_values(one: torch.Tensor, other: torch.Tensor) -> bool:
    alike = (one.dtype, one.shape) == (other.dtype, other.shape)
    return alike and bool(((one == other) | ((one != one) & (other != other))).all())
