"""What "simpler" means. Every step of the shrinker goes down this one order, so shrinking ends."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from generators.program.dtypes import ALL_DTYPES, PARTS_OF
from generators.program.program import LEAF_KINDS, DType, Program, Tensor
from generators.program.values import as_real, convert, to_array

Spellings = Mapping[str, Sequence[str]]
COPY, COPYING_NODE = "clone", "Identity"  # as plain as an op can be


def is_simpler(one: Program, other: Program, spellings: Spellings) -> bool:
    ours, theirs = _structure(one, spellings), _structure(other, spellings)
    return ours < theirs if ours != theirs else _numbers(one) < _numbers(other)


def _structure(program: Program, spellings: Spellings) -> tuple[int, ...]:
    leaves, calls = program.leaves, program.all_calls
    bodies = [body for call in calls for body in call.bodies]
    arguments = [atom for call in program.calls for atom in call.atoms()]
    tensors = [*(leaf.value for leaf in leaves), *program.layer_state]
    dtypes = [tensor.dtype for tensor in tensors] + [atom.name for atom in arguments if isinstance(atom, DType)]
    return (
        len(bodies),
        len(calls),
        sum(call.op not in (COPY, COPYING_NODE) for body in bodies for call in body.calls),
        sum(call.mutates for call in calls),
        len(program.outputs),
        sum(len(leaf.dynamic_axes) + len(leaf.more_values) for leaf in leaves),
        sum(len(call.options) for call in calls),
        sum(LEAF_KINDS.index(leaf.kind) for leaf in leaves),
        len({*dtypes[:1], *(dtype for dtype in dtypes if dtype not in ("int64", "bool"))}),  # not indices or masks
        sum(map(ALL_DTYPES.index, dtypes)),
        sum(not tensor.shape for tensor in tensors) + sum(tensor.shape.count(0) for tensor in tensors),
        len(arguments),
        sum(len(tensor.shape) for tensor in tensors),
        sum(sum(tensor.shape) for tensor in tensors),
        sum(spellings[call.op].index(call.spelling) for call in calls),
    )


def _numbers(program: Program) -> tuple[float, ...]:
    numbers = [atom for call in program.calls for atom in call.atoms() if type(atom) in (int, float, complex)]
    scalars = [part for number in numbers for part in _parts(number) if part != 1]
    tensors = (value for leaf in program.leaves for value in (leaf.value, *leaf.more_values))
    of_values = sum(map(_oddness_of_values, (*tensors, *program.layer_state)))
    return float(_oddness(np.array(scalars, np.float64)).sum()), of_values, len(repr(numbers))


def _parts(number: Any) -> tuple[float, ...]:
    return (number.real, number.imag) if isinstance(number, complex) else (number,)


def plain_values(dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """The simplest contents: 1, 2, 3 and on, so that a reader sees which element went where."""
    if dtype in PARTS_OF:
        return convert(plain_values(PARTS_OF[dtype], (*shape, 2)) @ np.array([1, 1j]), dtype)
    return convert(np.arange(int(np.prod(shape))) % 9 + 1, dtype).reshape(shape)


@lru_cache(maxsize=256)
def _oddness_of_values(tensor: Tensor) -> float:
    array = to_array(tensor).reshape(-1)
    return float(_oddness(as_real(array[array != plain_values(tensor.dtype, array.shape)]).astype(np.float64)).sum())


def _oddness(numbers: np.ndarray) -> np.ndarray:
    finite = np.nan_to_num(numbers, nan=0, posinf=0, neginf=0)
    magnitude = np.abs(np.log2(np.where(finite == 0, 1, np.abs(finite)))).round()
    return 1 + magnitude + (finite <= 0) + (finite < 0) + 3 * (finite != finite.round()) + 2000 * ~np.isfinite(numbers)
