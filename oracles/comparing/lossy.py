"""Holds a model that a transform has converted to float16, or has quantized, to what its new precision explains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import onnx

from oracles.backends.base import Failed
from oracles.checks.compare import MoreOpen, as_number
from oracles.checks.integer_kernels import SATURATES
from oracles.checks.tolerance import OpenElements, Spread
from oracles.comparing import quantized_ops
from oracles.comparing.coarse_runs import coarse_runs
from oracles.comparing.criteria import OwnPrecision
from oracles.comparing.noise import QUANTIZED, low_precisions
from oracles.comparing.original import Example
from oracles.comparing.stepper import Stepper, in_order
from oracles.comparing.trial import Trial
from oracles.results.blame import FILE, MODEL
from oracles.results.failures import Excuse, Failure, Symptom, Verdict
from oracles.results.outputs import Feeds, Output
from oracles.subjects.base import InputSet

_FEW_NODES = 60
_SMALLEST, _LARGEST = 1e-6, 1e4  # converters clamp constants near these, and say so
_OUT_OF_RANGE = "its values are not all within the range of the lower precision"
_UNCALIBRATED = "it was calibrated on the example, so the values of other inputs are not compared"
_MOST_SETS = 3  # of a drawn program


class Loss:
    def __init__(self, before: onnx.ModelProto, after: onnx.ModelProto, is_drawn: bool, is_calibrated: bool) -> None:
        """A user must hear of values that do not fit the precision. In a drawn program, they are nobody's bug."""
        self._precisions, self._is_drawn, self._is_calibrated = low_precisions(after), is_drawn, is_calibrated
        self._names = [output.name for output in after.graph.output]
        self._may_saturate = any(map(quantized_ops.quantizes_inside, after.graph.node))  # where no rule can look
        self._is_small = len(before.graph.node) <= _FEW_NODES
        self._before, self._after = cache(partial(Stepper, before)), cache(lambda: Stepper(in_order(after)))

    def is_worth_a_run(self, inputs: InputSet, example: InputSet) -> bool:
        """Measuring the noise is slow, and a drawn program's later sets are mostly of extreme values."""
        if not self._is_drawn or inputs is example:
            return True
        is_resized = any(array.shape != example.feeds[name].shape for name, array in inputs.feeds.items())
        is_early = inputs.index < _MOST_SETS and not self._is_calibrated
        return (is_resized or is_early) and all(map(_is_in_range, inputs.feeds.values()))

    def allowed_in(self, inputs: InputSet, earlier_feeds: Feeds, is_the_example: bool) -> InputSet:
        if not self._precisions or inputs.expected is None:
            return inputs
        if self._is_calibrated and not is_the_example:
            return replace(inputs, compares_values=False, caveat=_UNCALIBRATED)
        example = Example((), inputs.expected, inputs.spread)
        positions = range(len(self._names))
        trial = Trial(self._after, self._precisions, inputs.feeds, example, self._names, positions, is_made_up=False)
        spread = cache(partial(self._widened, inputs.spread, earlier_feeds)) if self._is_small else inputs.spread
        return replace(inputs, spread=spread, differences=partial(self._differences, trial, earlier_feeds))

    def _widened(self, own: Callable[[], Spread], feeds: Feeds) -> Spread:
        """The noise is measured by sampling, and among few values a sample misses the one that lies at a threshold."""
        spread = own()
        try:
            return replace(spread, runs=[*spread.runs, *coarse_runs(self._before(), feeds, self._is_quantized)])
        except Failed:
            return replace(
                spread, open=[*spread.open, OpenElements("a lower precision can make the model itself fail")]
            )

    @property
    def _is_quantized(self) -> bool:
        return QUANTIZED in self._precisions

    def _differences(
        self,
        trial: Trial,
        earlier_feeds: Feeds,
        expected: Sequence[np.ndarray],
        outputs: Sequence[Output],
        spread: Callable[[], Spread],
        narrows: Mapping[str, str] | None = None,
        more_open: MoreOpen = lambda _: (),
    ) -> list[Failure]:
        found = OwnPrecision(trial).differences(expected, outputs, spread, narrows, more_open)
        return [self._weighed(one, earlier_feeds) if one.verdict == Verdict.BUG else one for one in found]

    def _weighed(self, failure: Failure, earlier_feeds: Feeds) -> Failure:
        does_not_fit = failure.project == FILE
        if failure.symptom == Symptom.DTYPE:
            return failure
        if self._is_drawn and (does_not_fit or not self._stays_in_range(earlier_feeds)):
            return _excused(failure, _OUT_OF_RANGE)
        if self._is_drawn and self._may_saturate and failure.symptom == Symptom.VALUE:
            return _excused(failure, SATURATES)
        return _with_a_tolerance(replace(failure, project=MODEL if does_not_fit else ""))

    def _stays_in_range(self, feeds: Feeds) -> bool:
        try:
            return all(map(_is_in_range, self._before().values(feeds).values()))
        except Failed:
            return False


def _is_in_range(value: object) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return True
    sizes = np.abs(value)
    return bool(np.all((sizes == 0) | ((sizes >= _SMALLEST) & (sizes <= _LARGEST))))


def _excused(failure: Failure, reason: str) -> Failure:
    return Failure(Verdict.UNSPECIFIED, failure.symptom, Excuse(reason), f"{reason}; {failure.message}")


def _with_a_tolerance(failure: Failure) -> Failure:
    """For a repro script, which must pass once the result is only rounded."""
    mismatch = failure.mismatch
    if failure.symptom != Symptom.VALUE or mismatch is None:
        return failure
    expected = as_number(mismatch.expected)
    gap = abs(as_number(mismatch.actual) - expected)
    tolerance = (gap if np.isfinite(gap) else abs(expected)) / 2
    return replace(failure, mismatch=replace(mismatch, tolerance=tolerance if np.isfinite(tolerance) else 0.0))
