"""A variant is a recipe for one set of inputs: a size for each dim, and a kind of values for each input."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from generators.inputs.roles import triangle
from generators.inputs.space import Input, InputSpace, Role
from generators.program.values import convert

_LOUDER, _QUIETER = 16, 1e-4


class Fill(StrEnum):
    """The plainest first."""

    EXAMPLE = "example"  # fresh, at another shape
    FRESH = "fresh"
    ZEROS = "zeros"
    BLANK_ROW = "blank row"
    TIES = "ties"
    NEGATIVE = "negative"
    POSITIVE = "positive"
    QUIET = "quiet"
    LOUD = "loud"
    ENDS = "ends"


# The fills that mean something for each role, beside the first two, and what an input then holds.
SPECIAL_FILLS: Mapping[Role, Mapping[Fill, str]] = {
    Role.NUMBERS: {
        Fill.ZEROS: "is all zeros",
        Fill.BLANK_ROW: "has a row of zeros",
        Fill.TIES: "has many equal values",
        Fill.LOUD: "has large values",
        Fill.QUIET: "has tiny values",
        Fill.NEGATIVE: "is all negative",
        Fill.POSITIVE: "is all positive",
    },
    Role.MASK: {
        Fill.BLANK_ROW: "has a row that is all masked",
        Fill.TIES: "masks nothing",
        Fill.ENDS: "masks the start of a row",
    },
    Role.IDS: {
        Fill.ZEROS: "has only its lowest value",
        Fill.BLANK_ROW: "has a row of its lowest value",
        Fill.TIES: "has one value throughout",
        Fill.ENDS: "has its lowest and highest values",
    },
    Role.INDICES: {Fill.TIES: "has one value throughout", Fill.ENDS: "has its lowest and highest values"},
    Role.OFFSETS: {Fill.BLANK_ROW: "has an empty group", Fill.ENDS: "ends in an empty group"},
    Role.LENGTHS: {Fill.BLANK_ROW: "has a length of 1", Fill.TIES: "has one value throughout"},
}


@dataclass(frozen=True)
class Variant:
    sizes: tuple[int, ...]  # in the order of the dims
    fills: tuple[Fill, ...]  # in the order of the inputs
    seed: int = 0

    @classmethod
    def example(cls, space: InputSpace) -> "Variant":
        return cls(tuple(dim.example for dim in space.dims), (Fill.EXAMPLE,) * len(space.inputs))

    def resized(self, dim: int, size: int) -> "Variant":
        return replace(self, sizes=(*self.sizes[:dim], size, *self.sizes[dim + 1 :]))

    def refilled(self, position: int, fill: Fill) -> "Variant":
        return replace(self, fills=(*self.fills[:position], fill, *self.fills[position + 1 :]))

    def named_sizes(self, space: InputSpace) -> dict[str, int]:
        return {dim.name: size for dim, size in zip(space.dims, self.sizes, strict=True)}

    def shapes(self, space: InputSpace) -> list[tuple[int, ...]]:
        return [one.shape(self.named_sizes(space)) for one in space.inputs]

    def elements(self, space: InputSpace) -> int:
        return sum(map(math.prod, self.shapes(space)))


def fills_for(one: Input) -> list[Fill]:
    if one.role not in SPECIAL_FILLS:
        return [Fill.EXAMPLE]
    special = (fill for fill in SPECIAL_FILLS[one.role] if fill != Fill.NEGATIVE or one.low < 0)
    return [Fill.EXAMPLE, Fill.FRESH, *special]


def arrays_of(variant: Variant, space: InputSpace) -> list[np.ndarray]:
    sizes, arrays = variant.named_sizes(space), []
    for position, (one, fill) in enumerate(zip(space.inputs, variant.fills, strict=True)):
        shape, bound = one.shape(sizes), one.bound.at(sizes)
        if fill == Fill.EXAMPLE and (shape, bound) == (one.example.shape, one.bound.at(space.example_sizes)):
            arrays.append(one.example.copy())
        elif 0 in shape:
            arrays.append(np.zeros(shape, one.example.dtype))
        else:
            order = _Order(one, space, shape, bound, fill, np.random.default_rng([variant.seed, position]))
            arrays.append(np.array(_MAKERS[one.role](order), one.example.dtype, order="C"))
    return arrays


@dataclass(frozen=True)
class _Order:
    """What one array is to be."""

    input: Input
    space: InputSpace
    shape: tuple[int, ...]
    bound: int
    fill: Fill
    rng: np.random.Generator

    def with_a_row_of(self, value: float, array: np.ndarray) -> np.ndarray:
        """The last sample of a batch. Where there is only one, its last row."""
        if array.ndim == 0:
            return np.full_like(array, value)
        axis = next((axis for axis, size in enumerate(array.shape[:-1]) if size > 1), None)
        array[... if axis is None else (*[0] * axis, -1)] = value
        return array


def _numbers(order: _Order) -> np.ndarray:
    example, rng = order.input.example.astype(np.float64), order.rng
    if order.input.low >= 0:
        least = example.min() if np.ptp(example) else 0
        fresh = rng.uniform(least, example.max() or 1, order.shape)
    elif example.size > 1 and np.ptp(example):
        fresh = rng.normal(example.mean(), example.std(), order.shape)
    else:
        fresh = rng.normal(0, 1, order.shape)
    fresh = np.asarray(fresh)
    scale = float(np.abs(fresh).max()) or 1.0
    thresholds = [abs(one) / scale for one in order.space.thresholds if one]
    values = {
        Fill.ZEROS: lambda: np.zeros(order.shape),
        Fill.BLANK_ROW: lambda: order.with_a_row_of(0, fresh),
        Fill.TIES: lambda: rng.choice(fresh.ravel()[:2], order.shape),
        Fill.NEGATIVE: lambda: -np.abs(fresh),
        Fill.POSITIVE: lambda: np.abs(fresh),
        Fill.QUIET: lambda: fresh * _QUIETER,
        Fill.LOUD: lambda: fresh * _LOUDER * max([1, *thresholds]),
    }.get(order.fill, lambda: fresh)()
    return convert(values, order.input.example.dtype.name)


def _mask(order: _Order) -> np.ndarray:
    """Padding, unless the example has holes. A row keeps at least one element."""
    one, shape = order.input, order.shape or (1,)
    example = np.atleast_1d(one.example == one.high).astype(int)
    steps = np.diff(example, axis=-1)
    lengths = order.rng.integers(1, shape[-1] + 1, (*shape[:-1], 1))
    if lengths.size > 1:
        lengths.flat[0] = shape[-1]  # a batch is padded to its longest row
    keeps = np.arange(shape[-1]) < lengths
    if order.fill == Fill.TIES or (order.fill in (Fill.EXAMPLE, Fill.BLANK_ROW) and example.all()):
        keeps = np.ones(shape, bool)
    elif (steps > 0).any() and (steps < 0).any():
        keeps = order.rng.permuted(keeps, axis=-1)
    elif (steps > 0).any() or order.fill == Fill.ENDS:
        keeps = keeps[..., ::-1]
    if order.fill == Fill.BLANK_ROW:
        keeps = order.with_a_row_of(False, keeps)
    return np.where(keeps, one.high, one.low).reshape(order.shape)


def _integers(order: _Order, low: int, high: int) -> np.ndarray:
    fresh = np.asarray(order.rng.integers(low, high, order.shape, endpoint=True))
    return {
        Fill.ZEROS: lambda: np.full(order.shape, low),
        Fill.BLANK_ROW: lambda: order.with_a_row_of(low, fresh),
        Fill.TIES: lambda: np.full(order.shape, fresh.flat[0]),
        Fill.ENDS: lambda: np.resize([high, low], order.shape),
    }.get(order.fill, lambda: fresh)()


def _offsets(order: _Order) -> np.ndarray:
    (count,), end = order.shape, order.bound
    is_closed = order.input.example[-1] == order.input.bound.at(order.space.example_sizes)
    if count <= end:
        cuts = 1 + order.rng.choice(end - 1, count - 1, replace=False)
    else:  # more groups than elements, so some are empty
        cuts = order.rng.integers(0, end + 1, count - 1)
    offsets = np.array([0, *sorted(cuts)])
    if count > 1 and (is_closed or order.fill == Fill.ENDS):
        offsets[-1] = end
    if count > 1 + is_closed and order.fill == Fill.BLANK_ROW:
        offsets[1] = 0
    if count > 2 and is_closed and order.fill == Fill.ENDS:
        offsets[-2] = end
    return offsets


def _lengths(order: _Order) -> np.ndarray:
    """Falling, which packed sequences ask for."""
    lengths = np.sort(order.rng.integers(1, order.bound + 1, math.prod(order.shape)))[::-1]
    if order.fill == Fill.BLANK_ROW:
        lengths[-1] = 1
    example = order.input.example
    if example.max() == order.input.bound.at(order.space.example_sizes):
        lengths[0] = order.bound
    if order.fill == Fill.TIES:
        lengths[:] = lengths[0]
    is_falling = (np.diff(example.ravel()) <= 0).all()
    return (lengths if is_falling else order.rng.permutation(lengths)).reshape(order.shape)


def _repeated(order: _Order) -> np.ndarray:
    example = order.input.example
    if example.size == 0:
        return np.zeros(order.shape)
    return example[np.ix_(*(np.arange(size) % had for size, had in zip(order.shape, example.shape, strict=True)))]


_MAKERS: Mapping[Role, Callable[[_Order], np.ndarray]] = {
    Role.NUMBERS: _numbers,
    Role.MASK: _mask,
    Role.TRIANGLE: lambda order: triangle(order.input.example, order.shape),
    Role.IDS: lambda order: _integers(order, int(order.input.low), int(order.input.high)),
    Role.INDICES: lambda order: _integers(order, 0, max(order.bound - 1, 0)),
    Role.POSITIONS: lambda order: np.broadcast_to(order.bound + np.arange(order.shape[-1]), order.shape),
    Role.OFFSETS: _offsets,
    Role.LENGTHS: _lengths,
    Role.FIXED: _repeated,
}
