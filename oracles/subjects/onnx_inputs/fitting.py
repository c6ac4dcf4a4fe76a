"""Looks for sizes and values that an ONNX model takes.

The model is run, and the node at which it stops says what to change: a dim grows until an operand of that node is as
large as another, such as a weight, or as the shape that it is to get.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from oracles import messages
from oracles.subjects.onnx_inputs.axes import dims_of, shapes_at
from oracles.subjects.onnx_inputs.filling import FILLINGS, Filler
from oracles.subjects.onnx_inputs.trials import Misfit, Trials, Trouble

_BATCH, _OTHER = 2, 8  # at first
_NEAR, _FAR = (32, 64), (16, 1, 2, 3, 4, 128, 224, 256, 512, 1024, 4096, 16384)
_ROUND_TO = (32, 8, 1)
_SIZE_THAT_TELLS = 256  # an operand that is the same at this size does not depend on a dim
_LONGEST, _LONGEST_WITH_ATTENTION = 1 << 19, 1024
_MAX_ELEMENTS = 1 << 22
_MAX_RUNS = 500
_MAX_RUNS_TO_IMPROVE = 24  # inputs on which the model runs already

Group = tuple[str, ...]  # dims that get one size


class Choice(NamedTuple):
    sizes: tuple[tuple[str, int], ...]
    filling: int | None = None

    def resized(self, group: Group, size: int) -> "Choice":
        return self._replace(sizes=tuple((dim, size if dim in group else old) for dim, old in self.sizes))


class _OutOfRuns(Exception):
    pass


class Fitting:
    def __init__(self, trials: Trials, filler: Filler, pinned: Mapping[str, int]) -> None:
        self._trials, self._filler, self._axes = trials, filler, filler.axes
        self._batch = self._batch_dims()
        self.free = [dim for dim in dims_of(self._axes) if dim not in pinned]
        sizes = {dim: _BATCH if dim in self._batch else _OTHER for dim in self.free} | dict(pinned)
        self.first = Choice(tuple(sizes.items()))
        self._tried: dict[Choice, Misfit | None] = {}
        self._met: set[tuple[int | None, str]] = set()
        self._runs_left = _MAX_RUNS
        self._operands = cache(self._find_operands)
        self.furthest: tuple[Choice, Misfit] | None = None  # where it came to a stop

    def feeds(self, choice: Choice) -> dict[str, np.ndarray]:
        return self._filler.feeds(dict(choice.sizes), choice.filling)

    def best(self) -> Choice | None:
        """One that suits the model, or else one on which it runs at all. Raises `NoWitness`."""
        with suppress(_OutOfRuns):
            if found := self._search(self.first, set()):
                return found
        runs = {
            choice: one.trouble for choice, one in self._tried.items() if one and one.trouble > Trouble.DOES_NOT_FIT
        }
        return max(runs, key=runs.__getitem__, default=None)

    def _search(self, choice: Choice, visited: set[Choice]) -> Choice | None:
        visited.add(choice)
        misfit = self._misfit(choice)
        if misfit is None:
            return choice
        if self.furthest is None or (misfit.node or 0) > (self.furthest[1].node or 0):
            self.furthest = choice, misfit
        before = set(range(len(self._trials.nodes))) if misfit.node is None else self._trials.leading_to(misfit.node)
        self._met.add(_complaint(misfit))
        for other in _ones_last(self._changes(choice, misfit, before), choice):
            if other in visited or not self._is_affordable(other):
                continue
            if self._is_further(self._misfit(other), misfit, before) and (found := self._search(other, visited)):
                return found
        return None

    def _is_further(self, new: Misfit | None, old: Misfit, before: set[int]) -> bool:
        if new is None:
            return True
        if new.trouble != old.trouble:
            return new.trouble > old.trouble
        if new.node == old.node:  # a convolution minds the channels first, and then the sides
            return _complaint(new) not in self._met
        return new.node is not None and new.node not in before

    def _changes(self, choice: Choice, misfit: Misfit, before: set[int]) -> Iterator[Choice]:
        """The likeliest and cheapest first."""
        yield from (choice._replace(filling=filling) for filling in FILLINGS)
        if misfit.trouble == Trouble.NOT_FINITE:
            return
        has_attention = any(
            self._trials.nodes[position].op_type.endswith(("Softmax", "Attention")) for position in before
        )
        longest, groups = _LONGEST_WITH_ATTENTION if has_attention else _LONGEST, self._groups()
        growing = [group for group in groups if not self._batch.intersection(group)]
        yield from (choice.resized(group, size) for group in growing[:1] for size in _NEAR)
        if misfit.node is not None:
            for group in groups:
                sizes = self._matching_sizes(choice, misfit.node, group, longest)
                yield from (choice.resized(group, size) for size in sizes)
        for size in (size for size in (*_NEAR, *_FAR) if size <= longest):
            yield from (choice.resized(group, size) for group in (groups if size <= _OTHER else growing))

    def _matching_sizes(self, choice: Choice, node: int, group: Group, longest: int) -> Iterator[int]:
        """Those at which some measure of the node's operands comes to a number that it is also given."""
        operands = self._operands(node, choice)
        if operands is None:
            return

        def measure(index: int, size: int) -> int | None:
            other = choice.resized(group, size)
            seen = self._operands(node, other) if self._is_affordable(other) else None
            return seen.measures[index] if seen and len(seen.measures) == len(operands.measures) else None

        for index, now in enumerate(operands.measures):
            if any(measure(index, size) not in (None, now) for size in (1, _NEAR[-1], _SIZE_THAT_TELLS)):
                for number in operands.numbers:
                    yield from _sizes_that_give(number, partial(measure, index), longest)
        yield from (number for number in operands.numbers if number <= longest)  # it may have to divide by one

    def _groups(self) -> list[Group]:
        """The sides of an image, the same axis of like inputs, each dim alone, and then many at once."""
        sides: dict[str, list[str]] = defaultdict(list)
        alike: dict[tuple[int, int], list[str]] = defaultdict(list)
        for name, axes in self._axes.items():
            for position, axis in enumerate(axes):
                alike[len(axes), position] += axis.dims
                if len(axes) >= 4 and position >= (1 if not axes[-1].dims else 2):
                    sides[name] += axis.dims
        others = [dim for dim in self.free if dim not in self._batch]
        groups = [*sides.values(), *list(alike.values())[::-1], *([dim] for dim in self.free[::-1]), others]
        groups += [list(self._batch), self.free]
        return list(filter(None, dict.fromkeys(tuple(dim for dim in self.free if dim in group) for group in groups)))

    def _batch_dims(self) -> set[str]:
        has_batch = any(len(axes) > 1 for axes in self._axes.values())
        return {axes[0].text for axes in self._axes.values() if has_batch and axes and axes[0].is_a_dim}

    def _is_affordable(self, choice: Choice) -> bool:
        def largest(one: Choice) -> int:
            return max(map(math.prod, shapes_at(self._axes, dict(one.sizes)).values()), default=0)

        return largest(choice) <= max(_MAX_ELEMENTS, largest(self.first))

    def _misfit(self, choice: Choice) -> Misfit | None:
        if choice not in self._tried:
            self._count_a_run()
            misfit = self._tried[choice] = next(iter(self._trials.misfits(self.feeds(choice))), None)
            if misfit and misfit.trouble > Trouble.DOES_NOT_FIT:
                self._runs_left = min(self._runs_left, _MAX_RUNS_TO_IMPROVE)
        return self._tried[choice]

    def _find_operands(self, node: int, choice: Choice) -> "_Operands | None":
        self._count_a_run()
        arrays = self._trials.operands(node, self.feeds(choice))
        return None if arrays is None else _Operands.of(arrays)

    def _count_a_run(self) -> None:
        if not self._runs_left:
            raise _OutOfRuns
        self._runs_left -= 1


class _Operands(NamedTuple):
    measures: list[int]  # their axes, the elements in a sample, and all of their elements
    numbers: list[int]  # that a measure may have to be: their axes, and what a shape among them holds

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "_Operands":
        axes = [size for array in arrays for size in array.shape]
        totals = [total for array in arrays for total in (math.prod(array.shape[1:]), array.size)]
        shapes = [array.ravel().tolist() for array in arrays if array.dtype == np.int64 and array.size <= _OTHER]
        shapes = [[size for size in shape if size > 0] for shape in shapes]
        held = [number for shape in shapes for number in (math.prod(shape), sum(shape), *shape)]
        return cls(axes + totals, [number for number in dict.fromkeys([*held, *axes[::-1]]) if number > 1])


def _complaint(misfit: Misfit) -> tuple[int | None, str]:
    return misfit.node, messages.normalize(misfit.reason)


def _ones_last(changes: Iterator[Choice], old: Choice) -> Iterator[Choice]:
    """A size of 1 fits almost anything, by broadcasting, and is seldom what the model means."""
    ones = []
    for choice in changes:
        if any(size == 1 for _, size in set(choice.sizes) - set(old.sizes)):
            ones.append(choice)
        else:
            yield choice
    yield from sorted(ones, key=lambda choice: sum(size == 1 for _, size in choice.sizes))


def _sizes_that_give(number: int, measure: Callable[[int], int | None], longest: int) -> Iterator[int]:
    """For a measure that grows with the size. A round size first: strides leave a choice, and models prefer those."""
    doubling = (1 << power for power in range(longest.bit_length()))
    top = next((size for size in doubling if (measure(size) or 0) >= number), None)
    for step in _ROUND_TO if top else ():
        assert top is not None
        sizes = range(top // 2 // step * step + step, top + 1, step)
        least = bisect.bisect_left(sizes, number, key=lambda size: measure(size) or 0)
        if least < len(sizes) and measure(sizes[least]) == number:
            yield sizes[least]
            return
