"""Tells whether the wrong result of a piece is what is wrong with the model that it was cut from. Runs in a worker."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from generators.eager.execution import array_to_torch
from generators.eager.model_calls import with_another_result
from generators.origins import raise_if_ours
from generators.program.values import is_float
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import BACKENDS, FAST_WITNESS
from oracles.backends.running import run_on
from oracles.cases import Case
from oracles.pipeline.loaded_case import load, load_torch_model
from oracles.pipeline.submodels import model_calls
from oracles.results.failures import Failure, Symptom
from oracles.stages import Stage, during

Arrays = Sequence[np.ndarray]

_LEAST_SHARE = 0.1  # of the predicted error; other faults may cancel some of it
_ULPS = 8


def shows_in_the_model(whole: Case, failure: Failure, end: int, piece: Case, bug: Failure) -> bool:
    """Eager PyTorch goes on from the piece's wrong result. What that does to the outputs must be seen in the export."""
    wrong = _outputs(piece, bug, run=0)
    actual = _outputs(whole, bug, failure.run)
    if wrong is None:
        return bug.symptom == failure.symptom
    model = load_torch_model(whole)
    mode = with_another_result(model_calls(whole, failure.run).calls[end], list(map(array_to_torch, wrong)))
    try:
        with during(Stage.EAGER):
            predicted = model.compute(model.inputs[failure.run], mode)
    except Exception as error:
        raise_if_ours(error, but_for_objections=True)
        return actual is None or bug.symptom != Symptom.VALUE  # ONNX may take a dtype or a shape that PyTorch does not
    if actual is None:  # and it may refuse one that PyTorch takes
        return bug.symptom != Symptom.VALUE
    outputs = zip(model.expected[failure.run], predicted, actual, strict=False)
    return any(_is_wrong_as_predicted(*three) for three in outputs)


def _outputs(case: Case, bug: Failure, run: int) -> Arrays | None:
    """In the backend that shows the bug. None if that gives no values."""
    loaded = load(case)
    feeds = next(one for one in loaded.input_sets if one.index == run).feeds
    try:
        result = run_on(BACKENDS[bug.backend or FAST_WITNESS.name], loaded.model, feeds, bug.optimized)
    except (Refused, Failed):
        return None
    arrays = [output.values for output in result.outputs if output.values is not None]
    return arrays if len(arrays) == len(result.outputs) else None


def _is_wrong_as_predicted(expected: np.ndarray, predicted: np.ndarray, actual: np.ndarray) -> bool:
    if predicted.dtype != expected.dtype and actual.dtype != expected.dtype:
        return True
    if predicted.shape != expected.shape or actual.shape != expected.shape:
        return expected.shape not in (predicted.shape, actual.shape)
    foreseen, seen = _errors(expected, predicted), _errors(expected, actual)
    if not foreseen.any():
        return False
    worst = foreseen >= foreseen.max() / 2
    return bool(seen[worst].max() >= _LEAST_SHARE * foreseen.max())


def _errors(expected: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Beyond the last few bits. Infinite where only one of the two is finite."""
    if not is_float(expected):
        return (expected != other).astype(float)
    precision = _ULPS * float(ml_dtypes.finfo(expected.dtype).eps)
    ours, theirs = expected.astype(np.float64), other.astype(np.float64)
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
    return np.where(np.isclose(theirs, ours, rtol=precision, atol=0, equal_nan=True), 0.0, errors)
