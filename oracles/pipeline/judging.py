"""Puts one case through the oracles. Runs in a worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from generators.eager.execution import Rejected
from oracles import messages
from oracles.backends.base import Backend, Failed, Output, Refused, Result, Unavailable
from oracles.backends.registry import BACKENDS, WITNESSES
from oracles.cases import BadInput, Case
from oracles.checks import spec
from oracles.checks.compare import compare
from oracles.checks.open_points import (
    narrow_attribute,
    open_attributes,
    open_point,
    reordering_overflows,
    window_beyond_the_input,
)
from oracles.checks.tolerance import Spread
from oracles.exporters.base import ExportFailed
from oracles.onnx_graphs import graphs
from oracles.pipeline.loading import FileTrial, Run, ScriptTrial, TorchTrial, Trial, open_trial
from oracles.remote import CHECK, OPTIMIZED, OURS, enter
from oracles.results.failures import (
    DECLARED,
    FLOAT32_PRECISION,
    INFERRED,
    LOST_WRITE,
    TYPE_NOT_ALLOWED,
    TYPES_DIFFER,
    Depth,
    Failure,
    Judgement,
    Symptom,
    Verdict,
)
from oracles.subjects.source_lines import user_line

Depths = dict[str, Depth]


def judge(case: Case, backends: Sequence[str], quick: bool = False) -> Judgement:
    try:
        trial = open_trial(case, quick)
    except Rejected as reason:
        return Judgement(rejected=str(reason) or "PyTorch rejects the program")
    depths: Depths = {}
    found = {failure.identity: failure for failure in failures_of(trial, [BACKENDS[name] for name in backends], depths)}
    failures = tuple(replace(failure, user_line=user_line(trial, failure)) for failure in found.values())
    return Judgement(failures, depths, trial.traits(failures[0].run) if failures else {}, trial.operand_dtypes())


def describe(case: Case, exports: bool) -> Judgement:
    """For a case that takes its worker down: what can be said without a backend, or even without an export."""
    trial = open_trial(case, quick=True)
    failures = tuple(failures_of(trial, (), {})) if exports else ()
    return Judgement(failures, {}, trial.traits(), trial.operand_dtypes())


def failures_of(trial: Trial, backends: Sequence[Backend], depths: Depths) -> Iterator[Failure]:
    try:
        _ = trial.model
    except ExportFailed as error:
        assert isinstance(trial, TorchTrial)
        trial.error = error
        yield trial.exporter.diagnose(error)
        return
    flaw = _check_model(trial)
    if flaw:
        yield flaw
        yield from _consequence(trial, flaw)
    for backend in backends:
        if flaw is None:
            failure = _check_backend(trial, backend, depths)
        else:
            failure = _accepts_invalid(trial, backend, flaw, depths)
        if failure:
            yield failure


def _check_model(trial: Trial) -> Failure | None:
    """The oracles that need no backend, the most telling first: a wrong dtype also upsets the full checker."""
    enter(CHECK)
    inferred = graphs.infer_afresh(trial.model)
    failure = spec.check_nodes(inferred)
    if failure is None and isinstance(trial, TorchTrial):
        types = [Output(graphs.dtype_of(value) or "", None) for value in inferred.graph.output]
        claims = [Output(graphs.dtype_of(value) or "", graphs.shape_of(value)) for value in trial.model.graph.output]
        failure = _check_claims(trial, types, INFERRED) or _check_claims(trial, claims, DECLARED)
    failure = failure or spec.check_fully(trial.model)
    enter(OURS)
    return failure


def _check_claims(trial: TorchTrial, claims: list[Output], source: str) -> Failure | None:
    failure = compare(trial.expected[0], claims, Spread)
    return failure and replace(
        failure, stage="check", kind=failure.kind or source, message=f"{source} {failure.message}"
    )


def _consequence(trial: Trial, flaw: Failure) -> Iterator[Failure]:
    """The owner of a model with a wrong declared shape also wants to know that it does not even run."""
    if isinstance(trial, ScriptTrial) and flaw.symptom == Symptom.SHAPE:
        failure = try_backend(trial, trial.runs[0], WITNESSES[0])
        if failure and failure.verdict == Verdict.BUG and failure.symptom == Symptom.RUNTIME_ERROR:
            yield failure


def _check_backend(trial: Trial, backend: Backend, depths: Depths) -> Failure | None:
    for optimize in (False, True) if backend.has_optimizer else (False,):
        for run in trial.runs:
            failure = try_backend(trial, run, backend, optimize, depths)
            if failure is None or not run.is_promised():
                continue
            if optimize and failure.verdict == Verdict.GAP:  # it had the kernels until its optimizer changed the graph
                return replace(failure, verdict=Verdict.BUG)
            if failure.verdict != Verdict.BUG:
                return failure
            return _unless_left_open(trial, run, failure) if optimize else _corroborate(trial, run, backend, failure)
    return None


def try_backend(
    trial: Trial,
    run: Run,
    backend: Backend,
    optimize: bool = False,
    depths: Depths | None = None,
    compute: Callable[[], Result] | None = None,
) -> Failure | None:
    """One backend's own result against the expected one, with no second opinion."""
    located = partial(replace, stage="run", backend=backend.name, optimized=optimize, run=run.index)
    depths = {} if depths is None else depths
    enter(backend.name + OPTIMIZED * optimize)
    try:
        result = compute() if compute else backend.run(trial.model, run.feeds, optimize)
    except (Refused, Failed) as error:
        verdict = Verdict.GAP if isinstance(error, Refused) else Verdict.BUG
        text = str(error)
        failure = Failure(verdict, Symptom.RUNTIME_ERROR, messages.normalize(text), messages.first_line(text))
        node = messages.leading_node(text, {one.op_type for one in trial.model.graph.node})
        return located(failure, depth=error.depth, node=node if verdict == Verdict.BUG and not optimize else "")
    except Unavailable as error:
        raise BadInput(f"{backend.name} has stopped working: {error}") from error
    finally:
        enter(OURS)
    depths[backend.name] = result.depth
    if run.expected is None:
        return None
    difference = compare(run.expected, result.outputs, run.spread, backend.narrows)
    if difference is None:
        return None
    if (
        difference.symptom == Symptom.VALUE
        and difference.mismatch
        and trial.misses_a_write(run.index, difference.mismatch)
    ):
        difference = replace(difference, kind=LOST_WRITE)
    where = f"input set {run.index}, " if run.index else ""
    return located(difference, depth=result.depth, message=where + difference.message)


def is_right(trial: Trial, run: Run, backend: Backend) -> bool:
    return run.expected is not None and try_backend(trial, run, backend) is None


def _corroborate(trial: Trial, run: Run, backend: Backend, failure: Failure) -> Failure:
    """A backend answers for a failure only where a witness gets the model right."""
    if isinstance(trial, FileTrial):
        return _corroborate_file(trial, run, backend, failure)
    if backend is not WITNESSES[0]:
        own = try_backend(trial, run, WITNESSES[0])
        if own is not None and own.verdict != Verdict.GAP:
            return _unless_left_open(trial, run, own)  # the model itself is in doubt
        if own is not None and not is_right(trial, run, WITNESSES[1]):
            return _unspecified(failure, "neither ONNX Runtime nor onnx.reference confirms the expected result")
        if failure.symptom != Symptom.VALUE and (reason := window_beyond_the_input(trial.model)):
            return _unspecified(failure, reason)
    return _unless_left_open(trial, run, failure)


def _corroborate_file(trial: Trial, run: Run, backend: Backend, failure: Failure) -> Failure:
    if run.expected is None:
        raise BadInput(f"neither ONNX Runtime nor onnx.reference runs the model on these inputs: {failure.message}")
    if backend not in WITNESSES and failure.symptom != Symptom.RUNTIME_ERROR:
        dissent = try_backend(trial, run, WITNESSES[0])
        if dissent is not None and dissent.symptom != Symptom.RUNTIME_ERROR:
            return _unspecified(failure, "ONNX Runtime and onnx.reference disagree, so there is no expected result")
    return _unless_left_open(trial, run, failure)


def _unless_left_open(trial: Trial, run: Run, failure: Failure) -> Failure:
    if failure.verdict != Verdict.BUG:
        return failure
    # A runtime rejects a node's attributes when it loads the model, so no values are needed.
    if failure.symptom == Symptom.RUNTIME_ERROR and (reason := open_attributes(trial.model)):
        return _unspecified(failure, reason)
    if failure.symptom not in (Symptom.VALUE, Symptom.SHAPE):
        return failure
    if trial.undefined:
        return _unspecified(failure, trial.undefined)
    if failure.symptom == Symptom.VALUE:
        for witness in WITNESSES:
            enter(witness.name)
            values = graphs.node_values(trial.model, run.feeds, witness)
            enter(OURS)
            found = open_point(trial.model, values) or (failure.optimized and reordering_overflows(values))
            if found := found or (failure.kind == FLOAT32_PRECISION and narrow_attribute(trial.model, values)):
                return replace(_unspecified(failure, found[1]), node=found[0])
    return failure


def _accepts_invalid(trial: Trial, backend: Backend, flaw: Failure, depths: Depths) -> Failure | None:
    """Accepting a model that breaks the spec is a bug only if something other than was meant comes out."""
    if flaw.kind not in (TYPE_NOT_ALLOWED, TYPES_DIFFER) or backend is WITNESSES[1]:
        return None
    run = trial.runs[0]
    failure = try_backend(trial, run, backend, depths=depths)
    if failure is None or failure.symptom == Symptom.RUNTIME_ERROR or not is_right(trial, run, WITNESSES[1]):
        return None
    failure = _unless_left_open(trial, run, failure)
    if failure.verdict != Verdict.BUG:
        return None
    message = f"{failure.message}, from a model in which {flaw.message}"
    return replace(failure, symptom=Symptom.ACCEPTS_INVALID, kind=failure.symptom, message=message, node=flaw.node)


def _unspecified(failure: Failure, reason: str) -> Failure:
    return replace(failure, verdict=Verdict.UNSPECIFIED, kind=reason, message=f"{reason}; {failure.message}")
