"""Compares outputs with the expected ones: their count, dtypes, shapes and values."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from generators.program.values import is_float
from oracles.checks import tolerance
from oracles.checks.tolerance import OpenElements, Spread
from oracles.results.failures import Excuse, Failure, Flaw, Mismatch, Symptom, Verdict
from oracles.results.outputs import Output

# The open points of the ONNX model itself, told whether some error is as small as float32 rounding. Costly.
MoreOpen = Callable[[bool], Sequence[OpenElements]]


def compare(
    expected: Sequence[np.ndarray],
    outputs: Sequence[Output],
    spread: Callable[[], Spread],
    narrows: Mapping[str, str] | None = None,
) -> Failure | None:
    """The gravest of the `differences`."""
    return next(iter(differences(expected, outputs, spread, narrows)), None)


def differences(
    expected: Sequence[np.ndarray],
    outputs: Sequence[Output],
    spread: Callable[[], Spread],
    narrows: Mapping[str, str] | None = None,
    more_open: MoreOpen = lambda _: (),
) -> list[Failure]:
    """The first difference that nothing explains, and then one for each open point that explains some.

    `spread` is costly, and called only on a mismatch.
    """
    if len(outputs) != len(expected):
        mismatch = Mismatch(0, f"{len(expected)} outputs", f"{len(outputs)} outputs")
        return [_differs(Symptom.SHAPE, mismatch, Flaw.OUTPUT_COUNT)]
    pairs = list(enumerate(zip(expected, outputs, strict=True)))
    for i, (wanted, output) in pairs:
        dtype = wanted.dtype.name
        if output.dtype and output.dtype not in (dtype, (narrows or {}).get(dtype)):
            return [_differs(Symptom.DTYPE, Mismatch(i, dtype, output.dtype))]
    found = []
    for i, (wanted, output) in pairs:
        if not fits(output.shape, wanted.shape):
            failure = _differs(Symptom.SHAPE, Mismatch(i, _shape(wanted.shape), _shape(output.shape or ())))
            opens = [*spread().open, *_shapes_left_to_rounding(spread(), expected)]
            excuse = next((one for one in (*opens, *more_open(False)) if one.frees_the_shape(i)), None)
            if excuse is None:
                return [failure]
            found.append(_excused(excuse, Symptom.SHAPE, failure.message))
    values = ((i, wanted, output.completed_by(wanted)) for i, (wanted, output) in pairs)
    compared = [_Compared(i, wanted, got) for i, wanted, got in values if got is not None and _may_differ(wanted, got)]
    differing = [one for one in compared if one.differs.any()]
    return _value_differences(expected, differing, spread(), more_open) + found if differing else found


def _may_differ(expected: np.ndarray, actual: np.ndarray) -> bool:
    """False too for values of another form, which cannot be held against the expected ones."""
    return (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and actual.tobytes() != expected.tobytes()


class _Compared:
    """One output. `differs` marks the elements that lie beyond the floor of the tolerance."""

    def __init__(self, index: int, expected: np.ndarray, actual: np.ndarray) -> None:
        self.index, self.expected, self.actual = index, expected, actual
        self.gap = tolerance.distance(expected, actual)
        self.allowed = tolerance.tolerance(expected)
        self.differs = self.gap > self.allowed

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.differs & (self.gap > self.allowed))

    @property
    def is_small(self) -> np.ndarray:
        return tolerance.within_float32(self.expected, self.actual)

    def allow_for(self, reruns: Sequence[np.ndarray]) -> None:
        self.allowed = tolerance.tolerance(self.expected, reruns)
        if reruns and is_float(self.expected):
            # The sign of a zero may turn an infinity around, but does not make it an ordinary number.
            never_finite = ~np.any([np.isfinite(one.astype(np.float64)) for one in (self.expected, *reruns)], axis=0)
            self.allowed = np.where(never_finite & np.isfinite(self.actual.astype(np.float64)), 0, self.allowed)

    def excuse(self, open_: OpenElements) -> int:
        """How many of the elements that differ it takes out of the comparison."""
        excused = self.differs & open_.of(self.index, self.expected.shape)
        if self.index < len(open_.bounds) and open_.bounds[self.index].shape == self.expected.shape:
            excused &= self.gap <= open_.bounds[self.index] + self.allowed
        if open_.is_float32_rounding:
            excused &= self.is_small
        self.differs = self.differs & ~excused
        return int(np.sum(excused))

    def failure(self) -> Failure:
        element = int(np.argmax(np.where(self.wrong, self.gap, -1)))
        wanted, got = (_number(array.reshape(-1)[element : element + 1]) for array in (self.expected, self.actual))
        allowed = float(self.allowed.flat[element]) if is_float(self.expected) else 0.0
        kind = Flaw.FLOAT32_PRECISION if np.all(self.is_small | ~self.differs) else Flaw.PLAIN
        return _differs(Symptom.VALUE, Mismatch(self.index, wanted, got, element, allowed), kind)


def _value_differences(
    expected: Sequence[np.ndarray], outputs: list[_Compared], reruns: Spread, more_open: MoreOpen
) -> list[Failure]:
    # Before rounding, whose reruns would take a random or uninitialized element for one that may be anything.
    excused = _excuse(outputs, [*reruns.open, *_shapes_left_to_rounding(reruns, expected)])
    for output in outputs:
        if output.differs.any():
            output.allow_for(reruns.of(output.index))
    if any(output.wrong.any() for output in outputs):
        excused += _excuse(outputs, more_open(any((output.wrong & output.is_small).any() for output in outputs)))
    return [output.failure() for output in outputs if output.wrong.any()][:1] + excused


def _excuse(outputs: Sequence[_Compared], opens: Sequence[OpenElements]) -> list[Failure]:
    found = []
    for open_ in opens:
        counts = [(output, output.excuse(open_)) for output in outputs]
        places = [f"{count} of {one.expected.size} elements of output {one.index}" for one, count in counts if count]
        if places:
            found.append(_excused(open_, Symptom.VALUE, f"{' and '.join(places[:3])} differ, and are not judged"))
    return found


def _excused(open_: OpenElements, symptom: Symptom, what: str) -> Failure:
    kind = Excuse(re.split("[:;]", open_.reason)[0])
    return Failure(Verdict.UNSPECIFIED, symptom, kind, f"{open_.reason}; {what}", node=open_.node)


def _shapes_left_to_rounding(spread: Spread, expected: Sequence[np.ndarray]) -> list[OpenElements]:
    masks = [
        None if any(rerun.shape != array.shape for rerun in spread.of(output)) else np.zeros((), bool)
        for output, array in enumerate(expected)
    ]
    return [OpenElements("rounding decides the shape", masks)] if any(mask is None for mask in masks) else []


def fits(shape: Sequence[int | None] | None, expected: Sequence[int]) -> bool:
    if shape is None:
        return True
    return len(shape) == len(expected) and all(
        size in (None, wanted) for size, wanted in zip(shape, expected, strict=True)
    )


def _shape(shape: Sequence[int | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def as_number(text: str) -> float:
    """An element, back from the text that a `Mismatch` holds."""
    return float({"True": 1, "False": 0}.get(text, text))


def _number(one: np.ndarray) -> str:
    return str(one[0])


def _differs(symptom: Symptom, mismatch: Mismatch, kind: Flaw = Flaw.PLAIN) -> Failure:
    where = f"output {mismatch.output}" + (f", element {mismatch.element}" if symptom == Symptom.VALUE else "")
    message = f"expected {mismatch.expected}, got {mismatch.actual}"
    return Failure(
        Verdict.BUG, symptom, kind, message if kind == Flaw.OUTPUT_COUNT else f"{where}: {message}", mismatch=mismatch
    )
