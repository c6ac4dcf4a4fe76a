"""Records the torch calls of a user's model with the values that reach them, and cuts small programs out of that."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from generators.catalogue import catalogue
from generators.eager.execution import MAX_ELEMENTS, as_tensors, dtype_name, from_torch, resolve
from generators.program.dtypes import DTYPES
from generators.program.model import Arg, Call, DType, Leaf, Program, Ref, map_atoms

_TORCH_FOLDER = torch.__path__[0]
_NO_ARGUMENTS = ("inplace", "out", "device", "requires_grad", "_stacklevel")


class _Unspeakable(Exception):
    """An argument that a program cannot hold."""


@dataclass(frozen=True)
class Step:
    call: Call
    file: str  # of the innermost frame outside PyTorch
    line: int


class Recording(TorchFunctionMode):
    """Calls outside the catalogue are left out; their results look like inputs."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._values: dict[str, torch.Tensor] = {}
        self._weights: set[str] = set()
        self._names: dict[int, tuple[str, torch.Tensor, int]] = {}  # by id: the name, the tensor and its version

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, call = kwargs or {}, None
        if known := _spellings().get(func):
            kept = {key: value for key, value in kwargs.items() if key not in _NO_ARGUMENTS and value is not None}
            try:
                keywords = tuple((key, map_atoms(value, self._argument)) for key, value in kept.items())
                call = Call(*known, map_atoms(tuple(args), self._argument), keywords)
            except _Unspeakable:
                call = None
        result = func(*args, **kwargs)
        made = as_tensors(result)
        if call and made and all(torch.is_tensor(one) and dtype_name(one) in DTYPES for one in made):
            names = tuple(self._name(one, afresh=True) for one in made)
            call = replace(call, results=names, unpacks=isinstance(result, tuple | list))
            self.steps.append(Step(call, *_caller(sys._getframe(1))))
        return result

    def window(self, end: int, length: int) -> Program:
        """The call at `end`, with the nearest of those that lead to it.

        Beside other calls a small weight stays a parameter, since optimizers treat those specially.
        """
        calls, wanted = [self.steps[end].call], set(self.steps[end].call.reads())
        for step in reversed(self.steps[:end]):
            if len(calls) < length and wanted.intersection(step.call.results):
                calls.insert(0, step.call)
                wanted.update(step.call.reads())
        leaves = []
        for name in sorted(wanted.difference(name for call in calls for name in call.results)):
            stays = length > 1 and name in self._weights and self._values[name].numel() <= MAX_ELEMENTS
            leaves.append(Leaf(name, from_torch(self._values[name]), "parameter" if stays else "input"))
        return Program(tuple(leaves), tuple(calls), calls[-1].results).tidy()

    def _argument(self, atom: Any) -> Arg:
        if torch.is_tensor(atom) and dtype_name(atom) in DTYPES:
            return Ref(self._name(atom))
        if isinstance(atom, torch.dtype) and (name := str(atom).removeprefix("torch.")) in DTYPES:
            return DType(name)
        if atom is None or atom is Ellipsis or type(atom) in (bool, int, float, str):
            return atom
        raise _Unspeakable

    def _name(self, tensor: torch.Tensor, afresh: bool = False) -> str:
        name, _, version = self._names.get(id(tensor), ("", None, -1))
        if afresh or version != tensor._version:
            name = f"v{len(self._values)}"
            self._names[id(tensor)] = name, tensor, tensor._version
            is_weight = isinstance(tensor, torch.nn.Parameter)
            self._values[name] = tensor.detach() if is_weight else tensor.detach().clone()
            self._weights.update([name] * is_weight)
        return name


@cache
def _spellings() -> dict[Any, tuple[str, str]]:
    """By function: its op and its spelling. A write is recorded as the op that returns its result instead."""
    found: dict[Any, tuple[str, str]] = {torch.Tensor.__getitem__: ("getitem", "[]")}
    for entry in catalogue().values():
        twin = catalogue().get(entry.name[:-1]) if entry.name.endswith("_") else None
        for spelling, function in _functions(entry.spellings):
            if twin or not entry.name.endswith("_"):
                found.setdefault(function, (twin.name, twin.spellings[0]) if twin else (entry.name, spelling))
    return found


def _functions(spellings: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for spelling in spellings:
        if spelling[0] == "." and callable(method := getattr(torch.Tensor, spelling[1:], None)):
            yield spelling, method
        elif spelling[0].isalpha():
            yield spelling, resolve(spelling)


def _caller(frame: FrameType | None) -> tuple[str, int]:
    while frame and frame.f_code.co_filename.startswith(_TORCH_FOLDER):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
