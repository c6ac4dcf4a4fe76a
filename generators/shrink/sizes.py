"""A pass that leaves a program only the dynamic axes that its failure needs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from generators.program.program import Leaf, Program, Tensor
from generators.program.values import from_array, resample, to_array
from generators.shrink.problem import Problem


def fix_axes(problem: Problem) -> Iterator[Program]:
    """Axes that have the same length in every run go together: first all but one such group, then each."""
    program = problem.program
    groups = list(dict.fromkeys(_lengths(leaf, axis) for leaf in program.inputs for axis in leaf.dynamic_axes))
    if len(groups) < 2:
        return
    all_but_one = [[other for other in groups if other != group] for group in groups]
    for fixed in (*all_but_one, *([group] for group in groups)):
        yield replace(program, leaves=tuple(_fixed(leaf, fixed) for leaf in program.leaves))


def _lengths(leaf: Leaf, axis: int) -> tuple[int, ...]:
    return tuple(value.shape[axis] for value in (leaf.value, *leaf.more_values))


def _fixed(leaf: Leaf, groups: list[tuple[int, ...]]) -> Leaf:
    kept = tuple(axis for axis in leaf.dynamic_axes if _lengths(leaf, axis) not in groups)
    if kept == leaf.dynamic_axes:
        return leaf

    def resized(value: Tensor) -> Tensor:
        shape = tuple(value.shape[axis] if axis in kept else size for axis, size in enumerate(leaf.value.shape))
        if not value.size:
            return resample(leaf.value, shape, 0)
        positions = (np.arange(new) % old for new, old in zip(shape, value.shape, strict=True))
        return from_array(to_array(value)[np.ix_(*positions)])

    return replace(leaf, dynamic_axes=kept, more_values=tuple(map(resized, leaf.more_values)))
