"""Spells out a composite op, such as `softmin`, as the catalogued ops that PyTorch runs for it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.catalogue import catalogue, find_op
from generators.eager.aten_mode import aten_name
from generators.eager.execution import Rejected, dtype_name, from_torch, run_call, run_watched, sizes, to_torch, trace
from generators.eager.recorder import AtenRecorder, RecordedCall, same_values
from generators.program.dtypes import DTYPES
from generators.program.program import Arg, Call, DType, InvalidProgram, Leaf, Program, Ref, family

_MAX_STEPS = 64
_PLUMBING = frozenset(["clone", "copy", "_to_copy", "empty", "scalar_tensor", "_unsafe_view"])


def decompose(program: Program) -> Program | None:
    """For a program of one call that is at least two ops inside. What cannot be spelled out becomes an input."""
    if (
        len(program.calls) != 1
        or program.calls[0].autocast
        or program.calls[0].bodies
        or any(leaf.more_values or leaf.dynamic_axes for leaf in program.leaves)
    ):
        return None
    recorder = AtenRecorder()
    run_watched(program.calls[0], {leaf.name: to_torch(leaf.value) for leaf in program.leaves}, recorder)
    steps = _tensor_makers(recorder)
    work = [step for step in steps if not step.function.is_view]
    if not 2 <= len(work) <= _MAX_STEPS:
        return None
    spelled = _Speller()
    for step in steps:
        spelled.add(step.function, step.args, step.kwargs, step.result)
    read = {name for call in spelled.calls for name in call.reads()}
    outputs = tuple(call.results[0] for call in spelled.calls if call.results[0] not in read)
    result = Program(tuple(spelled.leaves), tuple(spelled.calls), outputs).tidy()
    return result if result.calls and family(program.ops[0]) not in map(family, result.ops) else None


def only_aten_op(program: Program, index: int) -> str:
    """The ATen op that does all of a call's work, if one does. Aliases and other spellings meet in it."""
    call, recorder = program.calls[index], AtenRecorder()
    if call.bodies:
        return ""
    numbers, values = sizes(program), trace(program)
    if any(name in numbers and values[name].shape for name in call.reads()):  # a packed sequence
        return ""
    operands = {
        name: int(to_torch(values[name])) if name in numbers else to_torch(values[name]) for name in call.reads()
    }
    with suppress(RuntimeError, IndexError):  # the operands are copies, and some ops need the strides of the originals
        run_watched(call, operands, recorder)
    names = {_plain_name(step.function) for step in _tensor_makers(recorder) if not step.function.is_view} - _PLUMBING
    return names.pop() if len(names) == 1 else ""


def _tensor_makers(recorder: AtenRecorder) -> list[RecordedCall]:
    """Each with its first result alone: the rest is mostly for the gradient."""
    steps = [
        replace(step, result=step.result[0]) if isinstance(step.result, tuple) and step.result else step
        for step in recorder.calls
    ]
    return [step for step in steps if torch.is_tensor(step.result)]


def _plain_name(func: Any) -> str:
    return aten_name(func).removesuffix("_copy") if torch.Tag.view_copy in func.tags else aten_name(func)


class _Speller:
    def __init__(self) -> None:
        self.leaves: list[Leaf] = []
        self.calls: list[Call] = []
        self._names: dict[int, str] = {}
        self._values: dict[str, torch.Tensor] = {}

    def add(self, func: Any, args: Any, kwargs: Any, result: torch.Tensor) -> None:
        inner = aten_name(func)
        op = find_op(inner) or find_op(inner.lstrip("_")) or find_op(inner.removesuffix("_forward").replace("_", ""))
        tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        if op is None or any(dtype_name(tensor) not in DTYPES for tensor in tensors):
            return
        given = list(zip(func._schema.arguments, args, strict=False))
        required = tuple(self._argument(value) for formal, value in given if not formal.has_default_value())
        optional = {formal.name: value for formal, value in given if formal.has_default_value() and value is not None}
        keywords = tuple((key, self._argument(value)) for key, value in (optional | kwargs).items() if _is_plain(value))
        name = f"v{len(self._values)}"
        # A private op may take one more argument than its public name.
        for some in (required, required[:-1]):
            call = Call(op, catalogue()[op].spellings[0], some, keywords, (name,))
            if some and self._computes(call, result):
                self.calls.append(call)
                self._names[id(result)], self._values[name] = name, result
                return

    def _computes(self, call: Call, expected: torch.Tensor) -> bool:
        try:
            result = run_call(call, self._values)
        except (Rejected, InvalidProgram):
            return False
        return torch.is_tensor(result) and same_values(result, expected)

    def _argument(self, value: Any) -> Arg:
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, torch.dtype):
            return DType(str(value).removeprefix("torch."))
        if not torch.is_tensor(value):
            return value
        if id(value) not in self._names:
            name = self._names[id(value)] = f"x{len(self._values)}"
            self._values[name] = value
            self.leaves.append(Leaf(name, from_torch(value)))
        return Ref(self._names[id(value)])


def _is_plain(value: Any) -> bool:
    return not isinstance(value, torch.device | torch.layout | torch.memory_format)
