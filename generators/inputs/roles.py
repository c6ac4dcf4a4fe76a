"""Reads from an example what each input's values mean."""

import re
from collections.abc import Mapping
from dataclasses import replace

import ml_dtypes
import numpy as np

from generators.inputs.space import Input, InputSpace, Role, Size
from generators.program.values import is_float

_MASKED_OUT = -1e4  # the mildest value that additive masks use


def with_roles(space: InputSpace, seen: Mapping[str, Input] | None = None) -> InputSpace:
    """`seen` holds, by name, the inputs whose role showed in what the model does with them."""
    seen = seen or {}
    return replace(space, inputs=tuple(_with_role(one, space, seen.get(one.name)) for one in space.inputs))


def is_triangle(array: np.ndarray) -> bool:
    """Whether each of its matrices has one value above a diagonal, and another from there down."""
    if array.ndim < 2 or min(array.shape[-2:]) < 2 or array.shape[-2] > array.shape[-1]:
        return False
    pattern = triangle(array, array.shape)
    return bool(array[..., -1, 0].flat[0] != array[..., 0, -1].flat[0] and np.array_equal(array, pattern))


def triangle(example: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = shape[-2:]
    below, above = example[..., -1, 0].flat[0], example[..., 0, -1].flat[0]
    return np.broadcast_to(np.where(np.tri(rows, columns, columns - rows, bool), below, above), shape)


def _with_role(one: Input, space: InputSpace, seen: Input | None) -> Input:
    example = one.example
    if example.size == 0 and is_float(example):  # an empty cache
        return replace(one, role=Role.NUMBERS, low=-np.inf)
    if example.size == 0 or not (is_float(example) or example.dtype.kind in "biu"):
        return one
    if seen and seen.role != Role.IDS:
        return seen
    if is_triangle(example) and not _is_padding(one):
        return replace(one, role=Role.TRIANGLE)
    if is_float(example):
        return _float_role(one)
    if example.size == 1 and not any(axis.terms for axis in one.axes):
        return seen or _single_integer_role(one, space)
    if example.dtype == bool:
        usual = bool(example.mean() >= 0.5)  # True may mean "keep" or "padding"
        return replace(one, role=Role.MASK, low=not usual, high=usual)
    return _positions(one, space) or seen or _integer_role(one, space)


def _is_padding(one: Input) -> bool:
    """Rows of lengths 2 and 3 look like a triangle too. A padding mask has no more than a batch and a length."""
    rows, columns = one.axes[-2:]
    return one.example.ndim == 2 and rows != columns and one.example.shape[0] < 4


def _float_role(one: Input) -> Input:
    values = set(np.unique(one.example.astype(np.float64))[:3].tolist())
    is_named_so = _is_named(one, "mask")
    if values == {0, 1} or (values == {1} and is_named_so):
        return replace(one, role=Role.MASK, low=0, high=1)
    if len(values) == 2 and max(values) == 0 and min(values) <= _MASKED_OUT:
        return replace(one, role=Role.MASK, low=min(values), high=0)
    if values == {0} and is_named_so:
        return replace(one, role=Role.MASK, low=float(ml_dtypes.finfo(one.example.dtype).min), high=0)
    if not np.isfinite(one.example.astype(np.float64)).all():
        return one
    is_a_placeholder = len(values) == 1 and one.example.size > 1  # as from torch.ones
    return replace(one, role=Role.NUMBERS, low=-np.inf if min(values) < 0 or is_a_placeholder else 0)


def _single_integer_role(one: Input, space: InputSpace) -> Input:
    """Beside a batch of one, it may be that sample's length."""
    size = _axis_of_size(one, space, int(one.example.flat[0]))
    return replace(one, role=Role.LENGTHS, bound=size) if size and _is_named(one, "len") else one


def _integer_role(one: Input, space: InputSpace) -> Input:
    example = one.example
    low, high = int(example.min()), int(example.max())
    if high == 1 and low >= 0:
        return replace(one, role=Role.MASK, low=0, high=1)
    if example.ndim == 1 and low >= 0 and high > 0:
        is_sorted = example[0] == 0 and (np.diff(example) >= 0).all()
        bound = _axis_of_size(one, space, high)
        if is_sorted and (bound or _is_named(one, "offset|ptr|cu_seq")):
            return replace(one, role=Role.OFFSETS, bound=bound or _axis_above(one, space, high) or Size(high))
        if low > 0 and (bound or _is_named(one, "len")):
            return replace(one, role=Role.LENGTHS, bound=bound or _axis_above(one, space, high) or Size(high))
    bound = _axis_above(one, space, high) if low >= 0 else None
    if bound and bound.at(space.example_sizes) <= 2 * high and not _is_named(one, "ids|token"):
        return replace(one, role=Role.INDICES, bound=bound)
    return replace(one, role=Role.IDS, low=low, high=high)


def _positions(one: Input, space: InputSpace) -> Input | None:
    example = one.example
    if example.ndim == 0 or (example.shape[-1] < 4 and not _is_named(one, "pos")):
        return None
    start = int(example.flat[0])
    if not (example == start + np.arange(example.shape[-1])).all():
        return None
    past = _axis_of_size(one, space, start) if start > 1 else None
    return replace(one, role=Role.POSITIONS, bound=past or Size(start))


def _axis_of_size(one: Input, space: InputSpace, size: int) -> Size | None:
    above = _axis_above(one, space, size - 1)
    return above if above and above.at(space.example_sizes) == size else None


def _axis_above(one: Input, space: InputSpace, size: int) -> Size | None:
    """The shortest dynamic axis that is longer than this, among those that only other inputs have."""
    axes = (axis for other in space.inputs for axis in other.axes if axis.terms and axis not in one.axes)
    sizes = space.example_sizes
    return min((axis for axis in axes if axis.at(sizes) > size), key=lambda axis: axis.at(sizes), default=None)


def _is_named(one: Input, pattern: str) -> bool:
    return bool(re.search(pattern, one.name, re.IGNORECASE))
