"""The way back from a minimal program towards a real model's: float32, plain values and real sizes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from generators.program.dtypes import FLOATS
from generators.program.program import Call, Program, Ref, Tensor
from generators.program.values import convert, from_array, make, resample, to_array
from generators.shrink.tensors import retyped

_MOST_ELEMENTS = 128  # of one tensor, since a report prints them all
_FACTORS = (8, 4, 2)
_DRAWS = 3
_LOGITS = (200, 10_000)


def in_float32(program: Program) -> Program:
    for dtype in ("float64", "bfloat16"):
        program = retyped(program, dtype, "float32")
    return program


def with_plain_values(program: Program) -> Iterator[Program]:
    """Floats as a layer might get them. Integers stay, since they may be indices."""
    for seed in range(_DRAWS):
        for value_class in ("ordinary", "fractions"):
            yield _with_floats(program, partial(_drawn, value_class, seed))


def with_tamer_values(program: Program) -> Iterator[Program]:
    """With large logits in the place of huge and infinite values, and no negative zero."""
    for limit in _LOGITS:
        yield _with_floats(program, partial(_clipped, limit))


def with_zeros(program: Program) -> Program:
    """As in padding. A small constant is all that is left of a result then."""
    return _with_floats(program, lambda tensor, _: from_array(np.zeros(tensor.shape, tensor.dtype)))


def at_real_sizes(program: Program) -> Iterator[Program]:
    """Axes of one length stay so. One of length 1 may be there to broadcast, and an argument may fix another."""
    choices: tuple[Callable[[int, int, int], bool], ...] = (
        lambda axis, rank, size: True,
        lambda axis, rank, size: size > 1,
        lambda axis, rank, size: axis == rank - 1,
        lambda axis, rank, size: axis == 0,
    )
    for grows in choices:
        sized = (_enlarged(program, grows, factor) for factor in _FACTORS)
        if larger := next(filter(None, sized), None):
            yield larger


def with_a_batch_axis(program: Program) -> Iterator[Program]:
    """Before the first tensor, and then before all of them."""
    batched = [replace(leaf, value=replace(leaf.value, shape=(1, *leaf.value.shape))) for leaf in program.leaves]
    for count in sorted({1, len(batched)}):
        yield replace(program, leaves=(*batched[:count], *program.leaves[count:]))


def as_a_divisor(program: Program, output: int) -> Iterator[Program]:
    """What a tiny result is there for: to keep a division from dividing by zero."""
    divisor, quotient = Ref(program.outputs[output]), f"v{sum(len(call.results) for call in program.calls)}"
    for dividend in (*(Ref(leaf.name) for leaf in program.inputs[:1]), 1.0):
        division = Call("div", "/", (dividend, divisor), results=(quotient,))
        yield replace(program, calls=(*program.calls, division), outputs=(quotient,))


def _with_floats(program: Program, change: Callable[[Tensor, int], Tensor]) -> Program:
    """Only inputs change, so the export can be used again."""
    leaves = (
        replace(leaf, value=change(leaf.value, index)) if leaf.kind == "input" and leaf.value.dtype in FLOATS else leaf
        for index, leaf in enumerate(program.leaves)
    )
    return replace(program, leaves=tuple(leaves))


def _drawn(value_class: str, seed: int, tensor: Tensor, index: int) -> Tensor:
    return make(tensor.dtype, tensor.shape, value_class, seed * 100 + index)


def _clipped(limit: float, tensor: Tensor, _: int) -> Tensor:
    return from_array(
        convert(np.nan_to_num(to_array(tensor).astype(np.float64), nan=1).clip(-limit, limit) + 0.0, tensor.dtype)
    )


def _enlarged(program: Program, grows: Callable[[int, int, int], bool], factor: int) -> Program | None:
    leaves = []
    for index, leaf in enumerate(program.leaves):
        old = leaf.value.shape
        shape = tuple(size * factor if grows(axis, len(old), size) else size for axis, size in enumerate(old))
        if np.prod(shape) > _MOST_ELEMENTS:
            return None
        leaves.append(leaf if shape == old else replace(leaf, value=resample(leaf.value, shape, index)))
    return replace(program, leaves=tuple(leaves))
