"""How far each output of a shipped file lies from the expected one, whatever the verdict. Runs in a worker."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from generators.program.values import is_float
from oracles.backends.base import Backend, Failed, Refused, TooLarge
from oracles.backends.registry import BACKENDS
from oracles.backends.running import run_on
from oracles.cases import Case
from oracles.comparing.explaining import gap_between, relative_error
from oracles.comparing.loaded import LoadedComparison
from oracles.comparing.subject import Measurement, OutputError
from oracles.comparing.trial import Trial
from oracles.pipeline.loaded_case import load


def measure(case: Case, backends: Sequence[str], run: int = 0) -> Measurement:
    """On one of the case's input sets, with each backend's optimizer on, as it is when a file is served."""
    subject = load(case).subject
    assert isinstance(subject, LoadedComparison)
    if subject.misfit():
        return Measurement()
    errors = [error for name in backends for error in _errors(subject, subject.trials[run], BACKENDS[name])]
    return Measurement(subject.criterion(run).description, tuple(errors))


def _errors(subject: LoadedComparison, trial: Trial, backend: Backend) -> Iterator[OutputError]:
    with suppress(Refused, Failed, TooLarge):  # which the verdict tells of
        outputs = run_on(backend, subject.model, trial.feeds, backend.has_optimizer).outputs
        for name, expected, output in zip(trial.names, trial.expected, outputs, strict=False):
            if output.values is not None and output.values.shape == expected.shape:
                yield _error(name, backend.name, expected, output.values)


def _error(name: str, backend: str, expected: np.ndarray, actual: np.ndarray) -> OutputError:
    gap = gap_between(expected.astype(np.float64), actual.astype(np.float64))
    differing = int(np.count_nonzero(gap if is_float(expected) else expected != actual))
    figures = (float(gap.max(initial=0)), relative_error(expected, actual) if is_float(expected) else np.nan)
    largest, relative = (figure if np.isfinite(figure) else None for figure in figures)
    return OutputError(name, backend, largest, relative, differing, expected.size)
