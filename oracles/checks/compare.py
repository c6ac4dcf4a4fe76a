"""Compares outputs with the expected ones: their count, dtypes, shapes and values."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from generators.program.values import is_float
from oracles.checks import tolerance
from oracles.checks.tolerance import Spread
from oracles.results.failures import Excuse, Failure, Flaw, Mismatch, Symptom, Verdict
from oracles.results.outputs import Output


def compare(
    expected: Sequence[np.ndarray],
    outputs: Sequence[Output],
    spread: Callable[[], Spread],
    narrows: Mapping[str, str] | None = None,
) -> Failure | None:
    """The first difference that rounding does not explain. `spread` is costly, and called only on a mismatch."""
    if len(outputs) != len(expected):
        return _differs(
            Symptom.SHAPE, Mismatch(0, f"{len(expected)} outputs", f"{len(outputs)} outputs"), Flaw.OUTPUT_COUNT
        )
    for i, (wanted, output) in enumerate(zip(expected, outputs, strict=True)):
        dtype = wanted.dtype.name
        if output.dtype and output.dtype not in (dtype, (narrows or {}).get(dtype)):
            return _differs(Symptom.DTYPE, Mismatch(i, dtype, output.dtype))
    for i, (wanted, output) in enumerate(zip(expected, outputs, strict=True)):
        if not fits(output.shape, wanted.shape) and not _shape_hangs_on_rounding(spread(), i, wanted):
            return _differs(Symptom.SHAPE, Mismatch(i, _shape(wanted.shape), _shape(output.shape or ())))
    for i, (wanted, output) in enumerate(zip(expected, outputs, strict=True)):
        actual = output.completed_by(wanted)
        comparable = actual is not None and (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if actual is not None and comparable and (failure := _compare_values(wanted, actual, spread, i)):
            return failure
    return None


def _compare_values(
    expected: np.ndarray, actual: np.ndarray, spread: Callable[[], Spread], output: int
) -> Failure | None:
    if tolerance.worst_element(expected, actual, tolerance.tolerance(expected)) is None:
        return None
    reruns = spread()
    if reruns.open_because:
        excuse = Excuse(reruns.open_because.partition(":")[0])
        return Failure(Verdict.UNSPECIFIED, Symptom.VALUE, excuse, reruns.open_because)
    if _shape_hangs_on_rounding(reruns, output, expected):
        return None
    allowed = tolerance.tolerance(expected, reruns.of(output))
    element = tolerance.worst_element(expected, actual, allowed)
    if element is None:
        return None
    wanted, got = (_number(array.reshape(-1)[element : element + 1]) for array in (expected, actual))
    mismatch = Mismatch(output, wanted, got, element, float(allowed.flat[element]) if is_float(expected) else 0.0)
    kind = Flaw.FLOAT32_PRECISION if tolerance.within_float32(expected, actual) else Flaw.PLAIN
    return _differs(Symptom.VALUE, mismatch, kind)


def _shape_hangs_on_rounding(spread: Spread, output: int, expected: np.ndarray) -> bool:
    return any(rerun.shape != expected.shape for rerun in spread.of(output))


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
