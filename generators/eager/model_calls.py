"""Cuts small programs out of the recorded torch calls of a user's model, with the values that reached them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

import torch

from generators.catalogue import catalogue
from generators.eager.execution import MAX_ELEMENTS, as_tensors, dtype_name, from_torch, resolve
from generators.eager.recorder import FunctionRecorder, OneResultReplaced, Place, RecordedCall
from generators.program.dtypes import DTYPES
from generators.program.program import Arg, Call, DType, Leaf, Program, Ref, map_atoms

NO_ARGUMENTS = ("inplace", "out", "device", "requires_grad", "_stacklevel")


class UnfitArgument(Exception):
    """An argument or a result that a program cannot hold."""


@dataclass(frozen=True)
class PlacedCall:
    call: Call
    place: Place
    index: int  # among all that were recorded


def new_recorder(locate: Callable[[FrameType], Place]) -> FunctionRecorder:
    """Calls outside the catalogue are left out; their results look like inputs."""
    return FunctionRecorder(spellings_by_function(), locate)


def with_another_result(call: PlacedCall, tensors: Sequence[torch.Tensor]) -> OneResultReplaced:
    return OneResultReplaced(spellings_by_function(), call.index, tensors)


class ModelCalls:
    """What a recorder has seen, as the calls of a program."""

    def __init__(self, recorder: FunctionRecorder) -> None:
        self.calls: list[PlacedCall] = []
        self._values: dict[str, torch.Tensor] = {}
        for index, (recorded, place) in enumerate(zip(recorder.calls, recorder.places, strict=True)):
            with suppress(UnfitArgument):
                self.calls.append(PlacedCall(self._call(recorded), place, index))

    def window(self, end: int, length: int) -> Program:
        """The call at `end`, with the nearest of those that lead to it.

        Beside other calls a small weight stays a parameter, since optimizers treat those specially.
        """
        calls, wanted = [self.calls[end].call], set(self.calls[end].call.reads())
        for placed in reversed(self.calls[:end]):
            if len(calls) < length and wanted.intersection(placed.call.results):
                calls.insert(0, placed.call)
                wanted.update(placed.call.reads())
        leaves = []
        for name in sorted(wanted.difference(name for call in calls for name in call.results)):
            value = self._values[name]
            stays = length > 1 and isinstance(value, torch.nn.Parameter) and value.numel() <= MAX_ELEMENTS
            leaves.append(Leaf(name, from_torch(value), "parameter" if stays else "input"))
        return Program(tuple(leaves), tuple(calls), calls[-1].results).tidy()

    def _call(self, recorded: RecordedCall) -> Call:
        made = as_tensors(recorded.result)
        if not made or not all(map(_is_plain_tensor, made)):
            raise UnfitArgument
        keywords = tuple(
            (key, map_atoms(value, self._argument))
            for key, value in recorded.kwargs.items()
            if key not in NO_ARGUMENTS and value is not None
        )
        op, spelling = spellings_by_function()[recorded.function]
        args, results = map_atoms(recorded.args, self._argument), tuple(map(self._name, made))
        return Call(op, spelling, args, keywords, results, isinstance(recorded.result, tuple | list))

    def _argument(self, atom: Any) -> Arg:
        return Ref(self._name(atom)) if _is_plain_tensor(atom) else plain_argument(atom)

    def _name(self, copy: torch.Tensor) -> str:
        name = f"t{id(copy)}"  # `window` numbers them afresh
        self._values[name] = copy
        return name


def plain_argument(atom: Any) -> Arg:
    """One that is no tensor, as a program holds it."""
    if isinstance(atom, torch.dtype) and (name := str(atom).removeprefix("torch.")) in DTYPES:
        return DType(name)
    if atom is None or atom is Ellipsis or type(atom) in (bool, int, float, str):
        return atom
    raise UnfitArgument


def _is_plain_tensor(value: Any) -> bool:
    return torch.is_tensor(value) and dtype_name(value) in DTYPES


@cache
def spellings_by_function() -> dict[Any, tuple[str, str]]:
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
