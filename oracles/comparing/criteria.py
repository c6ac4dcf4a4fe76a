"""The ways to tell whether a shipped file's values are right."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from generators.program.values import is_float
from oracles.checks.compare import MoreOpen, differences
from oracles.checks.tolerance import Spread, distance
from oracles.comparing.coarseness import coarse_quantizer
from oracles.comparing.dither import TURNS
from oracles.comparing.explaining import relative_error, unexplained
from oracles.comparing.noise import QUANTIZED
from oracles.comparing.overflow import Overflow
from oracles.comparing.subject import Tolerance, percent
from oracles.comparing.trial import Trial
from oracles.results.blame import FILE
from oracles.results.failures import Excuse, Failure, Flaw, Mismatch, Symptom, Verdict
from oracles.results.outputs import Output

_PLAINLY_ROUNDING = 1e-5  # of an element and of the usual one, in float32
_HIDDEN = 10  # a run that is so much closer has not overflowed
_NOTICEABLE, _MOSTLY_NOISE = 0.05, 0.5  # relative errors
_TELLING_SIZE = 8  # a few elements may all be near zero by chance

Values = Mapping[int, np.ndarray]  # by the position of an output


class Criterion(ABC):
    def __init__(self, trial: Trial) -> None:
        self.trial, self.names, self.expected = trial, trial.names, trial.expected

    def differences(
        self,
        expected: Sequence[np.ndarray],
        outputs: Sequence[Output],
        spread: Callable[[], Spread],
        narrows: Mapping[str, str] | None = None,
        more_open: MoreOpen = lambda _: (),
    ) -> list[Failure]:
        """Stands in for `checks.compare.differences`. Its `expected` has the file's dtypes."""
        found = differences(expected, [Output(one.dtype, one.shape) for one in outputs], spread, narrows, more_open)
        if all(failure.verdict != Verdict.BUG for failure in found):
            completed = (output.completed_by(wanted) for output, wanted in zip(outputs, expected, strict=True))
            values = {
                i: got
                for i, got in enumerate(completed)
                if got is not None and (got.shape, got.dtype) == (expected[i].shape, expected[i].dtype)
            }
            found = self._wrong_values(values, spread, more_open) + found
        return [replace(failure, message=self._with_names(failure.message)) for failure in found]

    @property
    @abstractmethod
    def description(self) -> str:
        """Follows "judged by"."""

    @abstractmethod
    def _wrong_values(self, values: Values, spread: Callable[[], Spread], more_open: MoreOpen) -> list[Failure]: ...

    def _as_usual(
        self, values: Values, doubts: Values, spread: Callable[[], Spread], more_open: MoreOpen
    ) -> list[Failure]:
        """The elements in doubt may yet be down to the original's rounding, or to an open point."""
        outputs = [
            Output.of(np.where(doubts[i], values[i].astype(wanted.dtype), wanted) if i in doubts else wanted)
            for i, wanted in enumerate(self.expected)
        ]
        return differences(self.expected, outputs, spread, None, more_open)

    def _worst(self, output: int, actual: np.ndarray, wrong: np.ndarray, why: str) -> Failure:
        wanted = self.expected[output]
        gap = distance(wanted.astype(np.float64), actual.astype(np.float64))
        element = int(np.argmax(np.where(wrong, gap, -1)))
        mismatch = Mismatch(output, str(wanted.flat[element]), str(actual.flat[element]), element)
        message = f"output {output}, element {element}: expected {mismatch.expected}, got {mismatch.actual}; {why}"
        return Failure(Verdict.BUG, Symptom.VALUE, Flaw.PLAIN, message, mismatch=mismatch)

    def _float16_overflow(self, values: Values, wrong_in: Callable[[int, np.ndarray], np.ndarray]) -> Failure | None:
        """One that spoils an output where each node rounds its result, whether or not this backend's do."""
        if (noise := self.trial.noise) is None:
            return None
        for output, got in values.items():
            overflow, strict = noise.overflow_before(output), noise.plain[output]
            if overflow is None or strict.shape != got.shape or not (spoiled := wrong_in(output, strict)).any():
                continue
            shows = relative_error(self.expected[output], got) * _HIDDEN > min(
                relative_error(self.expected[output], strict), 1
            )
            if shows and (wrong := wrong_in(output, got)).any():
                return _as_overflow(self._worst(output, got, wrong, overflow.description), overflow)
            why = f"{overflow.description}. That is with each result rounded to float16, which this run does not do"
            return _as_overflow(self._worst(output, strict, spoiled, why), overflow)
        return None

    def _with_names(self, message: str) -> str:
        return re.sub(r"\boutput (\d+)\b", lambda found: f"output {self.names[int(found[1])]!r}", message, count=3)


def by_precision(trial: Trial) -> Criterion:
    return OwnPrecision(trial) if trial.has_low_precision else FullPrecision(trial)


class FormOnly(Criterion):
    """For inputs of ours that lie outside a quantized file's ranges."""

    description = "dtypes and shapes alone"

    def _wrong_values(self, values: Values, spread: Callable[[], Spread], more_open: MoreOpen) -> list[Failure]:
        return []


class FullPrecision(Criterion):
    """As `fuzz check` judges, by reruns that round in other ways. The smallest errors need none."""

    description = "what rounding explains at full precision"

    def _wrong_values(self, values: Values, spread: Callable[[], Spread], more_open: MoreOpen) -> list[Failure]:
        doubts = {i: distance(self.expected[i], got) > _least_doubt(self.expected[i]) for i, got in values.items()}
        return self._as_usual(values, doubts, spread, more_open)


def _least_doubt(expected: np.ndarray) -> np.ndarray | float:
    if expected.dtype != np.float32 or not expected.size:
        return 0.0
    sizes = np.nan_to_num(np.abs(expected.astype(np.float64)), posinf=0)
    return np.asarray(_PLAINLY_ROUNDING * (sizes + np.quantile(sizes, 0.25)))


class GivenTolerance(Criterion):
    def __init__(self, trial: Trial, tolerance: Tolerance, is_searched: bool) -> None:
        super().__init__(trial)
        self._tolerance, self._is_searched = tolerance, is_searched

    @property
    def description(self) -> str:
        return str(self._tolerance)

    def _wrong_values(self, values: Values, spread: Callable[[], Spread], more_open: MoreOpen) -> list[Failure]:
        found = self._beyond_it(values)
        if not found or not self._is_searched:
            return found
        # The user has chosen it for inputs like the example, and a search's may be far larger.
        if any(one.verdict == Verdict.BUG for one in by_precision(self.trial)._wrong_values(values, spread, more_open)):
            return found
        reason = "rounding alone takes these inputs beyond the tolerance"
        return [Failure(Verdict.UNSPECIFIED, Symptom.VALUE, Excuse(reason), f"{reason}; {found[0].message}")]

    def _beyond_it(self, values: Values) -> list[Failure]:
        if overflow := self._float16_overflow(values, self._wrong):
            return [overflow]
        for output, got in values.items():
            if (wrong := self._wrong(output, got)).any():
                why = f"{np.count_nonzero(wrong)} of {wrong.size} elements lie beyond {self._tolerance}"
                if heavy := self.trial.heavy_clipping:
                    return [_as_overflow(self._worst(output, got, wrong, f"{why}; {heavy.description}"), heavy)]
                return [self._worst(output, got, wrong, why)]
        return []

    def _wrong(self, output: int, actual: np.ndarray) -> np.ndarray:
        wanted, atol, rtol = self.expected[output], self._tolerance.atol, self._tolerance.rtol
        if not atol and not rtol and not is_float(wanted):
            return np.asarray(actual != wanted)  # float64 does not hold every integer
        with np.errstate(all="ignore"):
            is_close = np.isclose(actual.astype(np.float64), wanted.astype(np.float64), rtol, atol, equal_nan=True)
        return np.asarray(~is_close)


class OwnPrecision(Criterion):
    """By the noise that float16, or the file's own scales, put on its outputs."""

    @property
    def description(self) -> str:
        own = self.trial.precisions
        return f"its own precision ({' and '.join(own)})" if own else "the original's low precision"

    def _wrong_values(self, values: Values, spread: Callable[[], Spread], more_open: MoreOpen) -> list[Failure]:
        if self.trial.trouble:
            return self._unmeasured(values)
        if overflow := self._float16_overflow(values, self._wrong):
            return [overflow]
        doubts = {output: self._wrong(output, got) for output, got in values.items()}
        found = self._as_usual(values, doubts, spread, more_open)
        if not found or found[0].mismatch is None:
            return [*self._too_coarse(values), *found]
        output = found[0].mismatch.output
        if heavy := self.trial.heavy_clipping:
            return [_as_overflow(self._worst(output, values[output], doubts[output], heavy.description), heavy)]
        return [self._worst(output, values[output], doubts[output], self._how_far(output, values[output])), *found[1:]]

    def _wrong(self, output: int, actual: np.ndarray) -> np.ndarray:
        clips = not self.trial.heavy_clipping  # any calibration clips a little
        return unexplained(self.trial.sources(output), self.expected[output], actual, clips)

    def _how_far(self, output: int, actual: np.ndarray) -> str:
        wanted, error = self.expected[output], relative_error(self.expected[output], actual)
        if not is_float(wanted) or not 0 < error < np.inf:
            return "low precision does not explain that"
        moves = (one.move(run) for one in self.trial.sources(output) for run in one.noise.runs())
        noise = np.sqrt(sum(relative_error(wanted, wanted + move) ** 2 for move in moves) / TURNS)
        return f"the output is off by {percent(error)}, and low precision explains about {percent(noise)}"

    def _too_coarse(self, values: Values) -> Iterator[Failure]:
        """Scales that are far too coarse explain any error, and are the fault themselves."""
        if QUANTIZED not in self.trial.precisions or self.trial.noise is None:
            return
        for output, got in values.items():
            wanted = self.expected[output]
            is_telling = is_float(wanted) and wanted.size >= _TELLING_SIZE and np.ptp(wanted)
            own = self.trial.noise.plain[output]  # what a backend adds to this is not the file's doing
            error = relative_error(wanted, own) if is_telling and own.shape == wanted.shape else 0
            cause = coarse_quantizer(self.trial, output, error) if error > _NOTICEABLE else ""
            if cause or error > _MOSTLY_NOISE:
                why = f"the file's scales are so coarse that it is off by {percent(error)}" + (cause and f": {cause}")
                failure = replace(self._worst(output, got, np.asarray(True), why), project=FILE)
                if self.trial.is_made_up:
                    reason = "the file may not be calibrated for the made-up inputs"
                    message = f"{reason}, so give --inputs; {failure.message}"
                    failure = Failure(Verdict.UNSPECIFIED, Symptom.VALUE, Excuse(reason), message)
                yield failure
                return

    def _unmeasured(self, values: Values) -> list[Failure]:
        if not any(distance(self.expected[output], got).any() for output, got in values.items()):
            return []
        reason = "the file cannot be rerun to measure its precision"
        message = f"{reason} ({self.trial.trouble}): give --atol and --rtol"
        return [Failure(Verdict.UNSPECIFIED, Symptom.VALUE, Excuse(reason), message)]


def _as_overflow(failure: Failure, overflow: Overflow) -> Failure:
    return replace(failure, kind=Flaw.OVERFLOW, node=overflow.node_type, project=FILE)
