"""What is asked of a comparison beside its verdict. Runs in a worker."""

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
from oracles.comparing.onnx_original import OnnxOriginal
from oracles.comparing.subject import Measurement, OutputError
from oracles.comparing.trial import Trial
from oracles.given_sizes import GivenSizes
from oracles.onnx_graphs import graphs
from oracles.pipeline.loaded_case import load


def load_comparison(case: Case) -> LoadedComparison:
    subject = load(case).subject
    assert isinstance(subject, LoadedComparison)
    return subject


def sizes_that_fit(case: Case) -> GivenSizes:
    """For made-up inputs, where the shipped file has fixed an axis that its original leaves open."""
    subject, shapes, dims = load_comparison(case), {}, {}
    assert isinstance(subject.original, OnnxOriginal)
    declared = graphs.real_inputs(subject.original.model)
    for position, fixed in subject.interface.fixed_axes().items():
        value, made = declared[position], subject.original.examples[0].inputs[position].shape
        own = graphs.shape_of(value) or ()
        for axis in (axis for axis in fixed if axis < len(own) and own[axis] is None and made[axis] != fixed[axis]):
            if (name := value.type.tensor_type.shape.dim[axis].dim_param).isidentifier():
                dims[name] = fixed[axis]
            else:
                shapes[value.name] = tuple(own[i] or fixed.get(i, size) for i, size in enumerate(made))
    return GivenSizes(shapes, dims)


def measure(case: Case, backends: Sequence[str], run: int = 0) -> Measurement | None:
    """Each output's error on one of the input sets, with a backend's optimizer on, as it is when a file is served."""
    subject = load_comparison(case)
    if subject.misfit():
        return None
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
