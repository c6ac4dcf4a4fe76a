"""Records what eager PyTorch runs, with copies of the values that go in and come out."""

import sys
from collections.abc import Callable, Container
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from generators.eager.aten_mode import AtenMode, is_special
from generators.program.program import map_atoms

_TORCH_FOLDER = torch.__path__[0]


@dataclass(frozen=True)
class RecordedCall:
    """Its tensors are copies. A value that one call makes and another reads is the same object in both."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class _Recorder:
    def __init__(self) -> None:
        super().__init__()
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


class FunctionRecorder(_Recorder, TorchFunctionMode):
    """Records the calls that a model makes to some of torch's functions."""

    def __init__(self, functions: Container[Any]) -> None:
        super().__init__()
        self.places: list[tuple[str, int]] = []  # of each call: the file and the line, outside PyTorch
        self._functions = functions

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self._functions or is_special(args):
            return func(*args, **kwargs or {})
        result = self._record(func, args, kwargs or {})
        self.places.append(_caller(sys._getframe(1)))
        return result

    def _snapshot(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, torch.nn.Parameter):  # large, and not written to
            return torch.nn.Parameter(tensor.detach(), requires_grad=False)
        return tensor.detach().clone()


def same_values(one: torch.Tensor, other: torch.Tensor) -> bool:
    alike = (one.dtype, one.shape) == (other.dtype, other.shape)
    return alike and bool(((one == other) | ((one != one) & (other != other))).all())


def _caller(frame: FrameType | None) -> tuple[str, int]:
    while frame and frame.f_code.co_filename.startswith(_TORCH_FOLDER):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
