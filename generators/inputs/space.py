"""The inputs that a model is meant to take, as far as one example and its declared axes tell. Plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

Sizes = Mapping[str, int]  # by the name of a dim


@dataclass(frozen=True)
class Dim:
    """A size that may change. Several axes can follow it."""

    name: str
    example: int
    least: int = 1
    most: int | None = None
    step: int = 1  # it lies a whole number of these from the example
    edges: tuple[int, ...] = ()  # sizes next to which the model or its export may go another way

    def nearest(self, size: int) -> int:
        """Of the sizes that it can have."""
        steps = max(round((size - self.example) / self.step), -((self.example - self.least) // self.step))
        if self.most is not None:
            steps = min(steps, (self.most - self.example) // self.step)
        return self.example + steps * self.step


@dataclass(frozen=True)
class Size:
    """A constant plus multiples of dims, such as `past + length`."""

    constant: int = 0
    terms: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, dim: str) -> "Size":
        return cls(0, ((dim, 1),))

    def at(self, sizes: Sizes) -> int:
        return self.constant + sum(factor * sizes[dim] for dim, factor in self.terms)


class Role(Enum):
    """What the values of an input mean, and so which other values make sense."""

    NUMBERS = auto()  # floats, none below `low`
    MASK = auto()  # `high` where an element counts, `low` where it is masked
    TRIANGLE = auto()  # a causal mask, which keeps its form
    IDS = auto()  # integers from `low` to `high`
    INDICES = auto()  # into an axis of size `bound`
    POSITIONS = auto()  # counting up along the last axis, from `bound`
    OFFSETS = auto()  # sorted, from 0 up to `bound`
    LENGTHS = auto()  # from 1 to `bound`
    FIXED = auto()  # a setting, or something whose meaning is unknown: the example's values are repeated


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    example: np.ndarray
    axes: tuple[Size, ...]
    role: Role = Role.FIXED
    low: float = 0
    high: float = 0
    bound: Size = Size()

    def shape(self, sizes: Sizes) -> tuple[int, ...]:
        return tuple(axis.at(sizes) for axis in self.axes)


@dataclass(frozen=True)
class InputSpace:
    """`with_roles` fills in the roles of its inputs."""

    inputs: tuple[Input, ...]
    dims: tuple[Dim, ...] = ()
    thresholds: tuple[float, ...] = ()  # numbers with which the model's Python code compares values
    notes: tuple[str, ...] = ()  # on axes that were declared dynamic, and cannot be varied

    @property
    def example_sizes(self) -> dict[str, int]:
        return {dim.name: dim.example for dim in self.dims}
