"""Learns by trying which sizes and values a model takes: axes that go together, and sizes that come in steps."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from generators.inputs.space import Dim, Input, InputSpace, Role, Size
from generators.inputs.variants import Fill, Variant, arrays_of

Takes = Callable[[Sequence[np.ndarray]], bool]

_STEPS = (1, 2, 3, 4, 8, 7, 14, 16, 32, 64)  # of strides, patches and windows
_NEARBY = 2


def calibrated(space: InputSpace, takes: Takes) -> InputSpace:
    space = _with_fixed_values(space, takes)
    for name in [dim.name for dim in sorted(space.dims, key=lambda dim: -dim.example)]:
        space = _with_a_rule_for(name, space, takes)
    return space


def _with_fixed_values(space: InputSpace, takes: Takes) -> InputSpace:
    """Ids may have to hold certain tokens, and a grid of integers may have to fit another input."""
    inputs = list(space.inputs)
    for position, one in enumerate(inputs):
        fresh = Variant.example(space).refilled(position, Fill.FRESH)
        if one.role not in (Role.FIXED, Role.NUMBERS) and not takes(arrays_of(fresh, space)):
            inputs[position] = replace(one, role=Role.FIXED)
    return replace(space, inputs=tuple(inputs))


def _with_a_rule_for(name: str, space: InputSpace, takes: Takes) -> InputSpace:
    dim = _dim(space, name)
    # A model may cut a mask that is too long, though nobody would give it one.
    step = None if _is_a_mask_of_a_sum(dim, space) else _step(dim, space, takes)
    if step is None:
        for size in _formulas(dim, space):
            tied = _substituted(space, name, size)
            if all(_step(_dim(tied, other), tied, takes) for other, _ in size.terms):
                return tied
        step = _step(dim, space, takes)
    if step is None:
        note = f"eager PyTorch takes {name} at no other size that was tried"
        space, changed = replace(space, notes=(*space.notes, note)), replace(dim, least=dim.example, most=dim.example)
    else:
        changed = replace(dim, step=step)
    return replace(space, dims=tuple(changed if other is dim else other for other in space.dims))


def _step(dim: Dim, space: InputSpace, takes: Takes) -> int | None:
    """The least by which it can change alone."""
    for step in dict.fromkeys([*_STEPS, dim.example or 1]):
        for size in (dim.example + step, dim.example - step):
            is_allowed = size >= min(2, dim.example + 1) and dim.nearest(size) == size  # a size of 1 would broadcast
            if is_allowed and takes(arrays_of(Variant.example(space).resized(space.dims.index(dim), size), space)):
                return step
    return None


def _formulas(dim: Dim, space: InputSpace) -> Iterator[Size]:
    """That give its size in the example from the other dims."""
    others = [other for other in space.dims if other is not dim]
    yield from (Size.of(other.name) for other in others if other.example == dim.example)
    yield from _sums(dim, space)
    for other in others:
        if 0 < abs(dim.example - other.example) <= _NEARBY:
            yield Size(dim.example - other.example, ((other.name, 1),))
        if dim.example > other.example > 1 and dim.example % other.example == 0:
            yield Size(0, ((other.name, dim.example // other.example),))
    # A mask over a cache and one new token, or over a prefix of a fixed length.
    yield from (
        Size(dim.example - one.example, ((one.name, 1),)) for one in others if one.example < dim.example - _NEARBY
    )


def _sums(dim: Dim, space: InputSpace) -> Iterator[Size]:
    for one, other in itertools.combinations([other for other in space.dims if other is not dim], 2):
        if one.example + other.example == dim.example:
            yield Size(0, ((one.name, 1), (other.name, 1)))


def _is_a_mask_of_a_sum(dim: Dim, space: InputSpace) -> bool:
    users = [one for one in space.inputs if Size.of(dim.name) in one.axes]
    return all(one.role in (Role.MASK, Role.TRIANGLE) for one in users) and any(_sums(dim, space))


def _substituted(space: InputSpace, name: str, formula: Size) -> InputSpace:
    def in_size(size: Size) -> Size:
        factor = sum(factor for dim, factor in size.terms if dim == name)
        kept = [term for term in size.terms if term[0] != name]
        added = [(dim, factor * inner) for dim, inner in formula.terms if factor]
        return Size(size.constant + factor * formula.constant, (*kept, *added))

    def in_input(one: Input) -> Input:
        return replace(one, axes=tuple(map(in_size, one.axes)), bound=in_size(one.bound))

    dims = tuple(dim for dim in space.dims if dim.name != name)
    return replace(space, inputs=tuple(map(in_input, space.inputs)), dims=dims)


def _dim(space: InputSpace, name: str) -> Dim:
    return next(dim for dim in space.dims if dim.name == name)
