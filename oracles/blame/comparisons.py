"""Whether a shipped file differs from its original, or only a backend's run of it does. Runs in a worker."""

from contextlib import suppress

import numpy as np

from oracles import messages
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE
from oracles.backends.running import run_on
from oracles.cases import Case
from oracles.comparing.criteria import by_precision
from oracles.comparing.divergence import first_difference
from oracles.comparing.explaining import relative_error
from oracles.comparing.loaded import LoadedComparison
from oracles.comparing.mixups import mixups
from oracles.comparing.onnx_original import OnnxOriginal
from oracles.pipeline.backend_runs import is_right
from oracles.pipeline.comparisons import load_comparison
from oracles.pipeline.loaded_case import load
from oracles.results.blame import FILE, UNDETERMINED, Blame, Divergence, Node
from oracles.results.failures import Failure, Flaw, Symptom
from oracles.subjects.opinions import outputs_of

_CLEARLY_CLOSER = 4  # two runs that only round differently may lie on either side of a tolerance


def blame_short_of_the_backend(case: Case, failure: Failure) -> list[Blame]:
    """Nothing if the file is right and its backend is not, which the usual experiments then look into."""
    subject = load_comparison(case)
    if failure.kind == Flaw.INTERFACE:
        return [Blame(FILE)]
    if not failure.backend:
        return [Blame(FILE, ("The file breaks the specification, or declares what is not so.",))]
    if failure.project == FILE:
        return [Blame(FILE, site=_overflowing_node(subject, failure) if failure.kind == Flaw.OVERFLOW else None)]
    if subject.tolerance and failure.symptom == Symptom.VALUE and _is_only_rounding(subject, failure):
        why = "Rounding at the file's own precision explains the difference: the tolerance asks for more."
        return [Blame(FILE if subject.precisions else UNDETERMINED, (why,))]
    if failure.backend != FAST_WITNESS.name or failure.optimized:  # a plain run of ONNX Runtime has been right
        return []
    return _weigh_the_reference(case, subject, failure)


def _overflowing_node(subject: LoadedComparison, failure: Failure) -> Divergence | None:
    assert failure.mismatch is not None
    trial, output = subject.trials[failure.run], failure.mismatch.output
    if (overflow := trial.overflow_before(output) or trial.heavy_clipping) is None:
        return None
    found = first_difference(trial, subject.original, failure.run, output)
    # The first difference knows its place in the original.
    return found.site if found and found.site.name == overflow.node else Divergence(overflow.node)


def _is_only_rounding(subject: LoadedComparison, failure: Failure) -> bool:
    inputs = subject.input_set(failure.run, by_precision(subject.trials[failure.run]))
    outputs = run_on(BACKENDS[failure.backend], subject.model, inputs.feeds, failure.optimized).outputs
    return not inputs.differences(inputs.expected, outputs, inputs.spread, BACKENDS[failure.backend].narrows)


def _weigh_the_reference(case: Case, subject: LoadedComparison, failure: Failure) -> list[Blame]:
    inputs, errs = load(case).inputs_of(failure), failure.symptom == Symptom.RUNTIME_ERROR
    try:
        second = outputs_of(REFERENCE, subject.model, inputs.feeds)
    except (Refused, Failed) as error:
        if not errs:
            return [
                _of_the_file(subject, failure, "onnx.reference does not run the file, so there is no second opinion.")
            ]
        if isinstance(error, Failed):
            return [
                Blame(FILE, ("onnx.reference fails on the file too.",), Node(failure.node) if failure.node else None)
            ]
        return [Blame(UNDETERMINED, ("onnx.reference cannot tell.",))]
    if is_right(subject.model, inputs, REFERENCE) and _is_closer(subject, failure, second):
        return []
    if _misruns_the_original(subject, failure, second):
        why = "onnx.reference gives the same for both files, and it is the original that ONNX Runtime gets wrong."
        return [Blame(FAST_WITNESS.name, (why,))]
    return [_of_the_file(subject, failure, "The file gives other results than the original in onnx.reference too.")]


def _is_closer(subject: LoadedComparison, failure: Failure, second: list[np.ndarray]) -> bool:
    if failure.symptom != Symptom.VALUE or failure.mismatch is None:
        return True
    trial, output = subject.trials[failure.run], failure.mismatch.output
    first = outputs_of(FAST_WITNESS, subject.model, trial.feeds)[output]
    expected = trial.expected[output]
    return _CLEARLY_CLOSER * relative_error(expected, second[output]) <= relative_error(expected, first)


def _misruns_the_original(subject: LoadedComparison, failure: Failure, second: list[np.ndarray]) -> bool:
    original, trial = subject.original, subject.trials[failure.run]
    if not isinstance(original, OnnxOriginal) or failure.symptom != Symptom.VALUE or failure.mismatch is None:
        return False
    output = failure.mismatch.output
    first = outputs_of(FAST_WITNESS, subject.model, trial.feeds)[output]
    with suppress(Refused, Failed):
        theirs = outputs_of(REFERENCE, original.model, original.feeds(failure.run))[trial.positions[output]]
        if theirs.shape == second[output].shape == first.shape:
            apart = max(relative_error(theirs, second[output]), relative_error(theirs, first))
            return _CLEARLY_CLOSER * apart < relative_error(trial.expected[output], first)
    return False


def _of_the_file(subject: LoadedComparison, failure: Failure, opinion: str) -> Blame:
    if failure.mismatch is None:
        return Blame(FILE, (opinion,))
    trial, output = subject.trials[failure.run], failure.mismatch.output
    slips = tuple(mixups(trial, output, subject.original.weights()))
    try:
        found = first_difference(trial, subject.original, failure.run, output)
    except Failed as error:
        return Blame(
            FILE, (*slips, f"The difference cannot be followed, since {messages.first_line(str(error))}", opinion)
        )
    return Blame(FILE, (*slips, *found.evidence, opinion), found.site) if found else Blame(FILE, (*slips, opinion))
