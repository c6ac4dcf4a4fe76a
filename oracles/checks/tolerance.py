"""How far an output may lie from the expected one, given runs that differ from it only by rounding.

Integers and bools are exact unless rounding upstream can change them. NaN equals NaN, an infinity equals only
itself, and the two zeros are equal.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import ml_dtypes
import numpy as np

from generators.program.values import is_float

# No relative difference below this is worth a report, whatever the reruns say.
_FLOOR = {"float64": 1e-11, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
# The reruns are a sample; the true worst case lies further out.
MARGIN = 4

NUDGED_RUNS = 14

T = TypeVar("T")


@dataclass(frozen=True)
class OpenElements:
    """The elements of a model's outputs that one open point can reach."""

    reason: str
    # For each output. None leaves even its shape open; with no masks at all, every element is open.
    masks: Sequence[np.ndarray | None] = ()
    node: str = ""  # the type of the ONNX node that is the open point
    is_float32_rounding: bool = False  # whether it explains no more than a detour through float32
    bounds: Sequence[np.ndarray] = ()  # for each output, how far it can move each element, if not without limit

    def frees_the_shape(self, output: int) -> bool:
        return output < len(self.masks) and self.masks[output] is None

    def of(self, output: int, shape: tuple[int, ...]) -> np.ndarray:
        mask = self.masks[output] if output < len(self.masks) else None
        return mask if mask is not None and mask.shape == shape else np.full(shape, mask is None or mask.any())


def furthest_moves(base: Sequence[np.ndarray], others: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """For each output, a bound on how far runs like these can move each element."""
    return [tolerance(array, [other[output] for other in others]) for output, array in enumerate(base)]


def changed_elements(base: Sequence[np.ndarray], others: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray | None]:
    """For each output, the elements at which another run differs at all; None where one has another shape."""
    masks: list[np.ndarray | None] = []
    for output, array in enumerate(base):
        arrays = [other[output] for other in others]
        if any(other.shape != array.shape for other in arrays):
            masks.append(None)
        else:
            masks.append(np.asarray(np.any([distance(array, other) > 0 for other in arrays], axis=0)))
    return masks


@dataclass(frozen=True)
class Spread:
    """How far a model's outputs may move: those of reruns that round in other ways, and what is left open."""

    runs: Sequence[Sequence[np.ndarray]] = ()
    open: Sequence[OpenElements] = ()
    meets_nan: bool = True  # False only if it is known that no op of the expected run reads or makes one

    def of(self, output: int) -> list[np.ndarray]:
        return [run[output] for run in self.runs]

    def reordered(self, outputs: Sequence[int]) -> "Spread":
        """Of these outputs only."""

        def pick(items: Sequence[T]) -> list[T]:
            return [items[output] for output in outputs] if items else []

        opens = [replace(one, masks=pick(one.masks), bounds=pick(one.bounds)) for one in self.open]
        return replace(self, runs=list(map(pick, self.runs)), open=opens)


def ulps(dtype: str) -> float:
    """The relative error that one op may make. Half precision is computed wider and rounded once."""
    return float(ml_dtypes.finfo(dtype).eps) * (1 if dtype in ("float16", "bfloat16") else 4)


def tolerance(expected: np.ndarray, reruns: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Per element; infinite where rounding can lead anywhere."""
    moved = np.zeros(expected.shape)
    for rerun in reruns:
        moved = np.maximum(moved, distance(expected, rerun))
    if not is_float(expected):
        return np.where(moved > 0, np.inf, 0.0)
    size = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
    # The largest float stands for infinity, as a mask or from `nan_to_num`. In float64 it would be another number.
    moved = np.where((size == float(ml_dtypes.finfo(expected.dtype).max)) & np.isinf(moved), 0, moved)
    subnormal = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    with np.errstate(over="ignore"):
        return np.asarray(MARGIN * moved + _FLOOR[expected.dtype.name] * size + subnormal)


def distance(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    if expected.dtype.kind == "c":
        return np.asarray(~np.isclose(expected, actual, rtol=1e-3, atol=1e-4, equal_nan=True), np.float64)
    if not is_float(expected):
        return np.asarray(expected != actual, np.float64)
    with np.errstate(all="ignore"):
        left, right = expected.astype(np.float64), actual.astype(expected.dtype).astype(np.float64)
        same = (left == right) | (np.isnan(left) & np.isnan(right))
        return np.where(same, 0.0, np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf))


def within_float32(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Where a float64 result is off by no more than a detour through float32 explains."""
    if expected.dtype != np.float64:
        return np.zeros(expected.shape, bool)
    size = np.nan_to_num(np.abs(expected), posinf=0)
    return np.asarray(distance(expected, actual) <= 1e-5 * np.maximum(size, 1))
