"""Puts one case through the oracles. Runs in a worker."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from generators.eager.execution import Rejected
from oracles import messages, remote
from oracles.backends.base import Backend, Failed, Refused, Result
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE, WITNESSES
from oracles.backends.running import node_values, run_on
from oracles.cases import BadInput, Case, Step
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
from oracles.checks.unrunnable import makers_fault
from oracles.exporters.registry import EXPORTERS
from oracles.onnx_graphs import graphs
from oracles.pipeline.implied_steps import ways_to_run
from oracles.pipeline.loaded_case import LoadedCase, load
from oracles.refusals import diagnose_transform
from oracles.results.failures import (
    TYPE_FLAWS,
    Depth,
    Excuse,
    Failure,
    Flaw,
    Judgement,
    Miscomputed,
    Symptom,
    Verdict,
    Wording,
)
from oracles.results.outputs import Output
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.base import InputSet
from oracles.transforms.backend_optimizer import BackendOptimizer
from oracles.transforms.base import Contract

Depths = dict[str, Depth]


def judge(case: Case, backends: Sequence[str], quick: bool = False) -> Judgement:
    try:
        loaded = load(case, quick)
    except Rejected as reason:
        return Judgement(rejected=str(reason) or "PyTorch rejects the program")
    depths: Depths = {}
    found = {failure.identity: failure for failure in failures_of(case, loaded, backends, depths)}
    failures = tuple(found.values())
    traits = {run: loaded.subject.traits(run) for run in {failure.run for failure in failures}}
    return Judgement(failures, depths, traits, loaded.subject.operand_dtypes())


def describe(case: Case, has_model: bool) -> Judgement:
    """For a case that takes its worker down: what can be said without a backend, or even without a model."""
    loaded = load(case)
    failures = tuple(failures_of(case, loaded, (), {})) if has_model else ()
    return Judgement(failures, {}, {0: loaded.subject.traits()}, loaded.subject.operand_dtypes())


def failures_of(case: Case, loaded: LoadedCase, backends: Sequence[str], depths: Depths) -> Iterator[Failure]:
    try:
        _ = loaded.model
    except StepFailed as error:
        failure = diagnose_transform(error) if error.project else EXPORTERS[case.exporter].diagnose(error)
        yield replace(failure, user_line=loaded.subject.user_line(failure, error))
        return
    for failure in _failures_of_the_model(case, loaded, [BACKENDS[name] for name in backends], depths):
        yield replace(failure, user_line=loaded.subject.user_line(failure, None))


def _failures_of_the_model(
    case: Case, loaded: LoadedCase, backends: Sequence[Backend], depths: Depths
) -> Iterator[Failure]:
    flaw = _check_model(loaded)
    if flaw:
        yield flaw
    if flaw and case.subject.script:
        yield from _consequence(loaded, flaw)
    for backend in backends:
        if flaw is None:
            failure = _check_backend(case, loaded, backend, depths)
        else:
            failure = _accepts_invalid(loaded, backend, flaw, depths)
        if failure:
            yield failure


def _check_model(loaded: LoadedCase) -> Failure | None:
    """The oracles that need no backend, the most telling first: a wrong dtype also upsets the full checker."""
    model, expected = loaded.model, loaded.subject.torch_outputs
    with during(Stage.CHECK):
        inferred = graphs.infer_afresh(model)
        failure = spec.check_nodes(inferred)
        if failure is None and expected is not None:
            types = [Output(graphs.dtype_of(value) or "", None) for value in inferred.graph.output]
            claims = [Output(graphs.dtype_of(value) or "", graphs.shape_of(value)) for value in model.graph.output]
            failure = _check_claims(expected, types, Flaw.INFERRED) or _check_claims(expected, claims, Flaw.DECLARED)
        return failure or spec.check_fully(model)


def _check_claims(expected: Sequence[np.ndarray], claims: list[Output], origin: Flaw) -> Failure | None:
    failure = compare(expected, claims, Spread)
    if failure is None:
        return None
    kind = origin if failure.kind == Flaw.PLAIN else failure.kind
    return replace(failure, stage=Stage.CHECK, kind=kind, message=f"{origin} {failure.message}")


def _consequence(loaded: LoadedCase, flaw: Failure) -> Iterator[Failure]:
    """The owner of a model with a wrong declared shape also wants to know that it does not even run."""
    if flaw.symptom == Symptom.SHAPE:
        failure = try_backend(loaded.model, loaded.input_sets[0], FAST_WITNESS)
        if failure and failure.verdict == Verdict.BUG and failure.symptom == Symptom.RUNTIME_ERROR:
            yield failure


def _check_backend(case: Case, loaded: LoadedCase, backend: Backend, depths: Depths) -> Failure | None:
    for optimizer in ways_to_run(case, backend):
        for inputs in loaded.input_sets:
            failure = try_backend(loaded.model, inputs, backend, optimizer, depths)
            if failure is None or not inputs.is_promised():
                continue
            if optimizer and failure.verdict == Verdict.GAP:  # it had the kernels until its optimizer changed the graph
                return replace(failure, verdict=Verdict.BUG)
            if failure.verdict == Verdict.GAP and (fault := fault_behind_a_refusal(case, loaded, failure)):
                return replace(failure, verdict=Verdict.BUG, node=fault[0])
            if failure.verdict != Verdict.BUG:
                return failure
            if optimizer:
                return _unless_left_open(loaded, inputs, failure)
            return _corroborate(loaded, inputs, backend, failure)
    return None


def fault_behind_a_refusal(case: Case, loaded: LoadedCase, failure: Failure) -> tuple[str, str] | None:
    """The node for which the model's maker answers, if ONNX Runtime will not run the model, and a sentence on why."""
    if failure.symptom != Symptom.RUNTIME_ERROR or failure.backend != FAST_WITNESS.name or failure.optimized:
        return None
    model, feeds = loaded.model, loaded.inputs_of(failure).feeds
    return makers_fault(case, model, failure.message, lambda: node_values(model, feeds, REFERENCE))


def try_backend(
    model: onnx.ModelProto,
    inputs: InputSet,
    backend: Backend,
    optimizer: Step | None = None,
    depths: Depths | None = None,
) -> Failure | None:
    """One backend's own result against the expected one, with no second opinion."""
    optimized, was_spoiled = optimizer is not None, remote.spoiled.is_set()
    failure: Failure | None
    try:
        result = run_on(backend, model, inputs.feeds, optimized, optimizer.skip if optimizer else "")
    except (Refused, Failed) as error:
        failure = _runtime_error(model, error, optimized)
        if was_spoiled and error.depth == Depth.GPU:
            failure = _unspecified(failure, "an earlier error on the GPU has spoiled the process")
    else:
        if depths is not None:
            depths[backend.name] = result.depth
        failure = difference(inputs, backend, result)
    return failure and replace(failure, stage=Stage.RUN, backend=backend.name, optimized=optimized, run=inputs.index)


def _runtime_error(model: onnx.ModelProto, error: Refused | Failed, optimized: bool) -> Failure:
    text, verdict = str(error), Verdict.GAP if isinstance(error, Refused) else Verdict.BUG
    failure = Failure(verdict, Symptom.RUNTIME_ERROR, Wording(messages.normalize(text)), messages.first_line(text))
    node = messages.leading_node(text, {one.op_type for one in model.graph.node})
    return replace(failure, depth=error.depth, node=node if verdict == Verdict.BUG and not optimized else "")


def difference(inputs: InputSet, backend: Backend, result: Result) -> Failure | None:
    if inputs.expected is None:
        return None
    outputs = result.outputs if inputs.compares_values else [replace(one, values=None) for one in result.outputs]
    failure = compare(inputs.expected, outputs, inputs.spread, backend.narrows)
    if failure is None:
        return None
    if failure.symptom == Symptom.VALUE and failure.mismatch and inputs.misses_a_write(failure.mismatch):
        failure = replace(failure, kind=Flaw.LOST_WRITE)
    where = f"input set {inputs.index}, " if inputs.index else ""
    return replace(failure, depth=result.depth, message=where + failure.message)


def is_right(model: onnx.ModelProto, inputs: InputSet, backend: Backend) -> bool:
    return inputs.expected is not None and try_backend(model, inputs, backend) is None


def _corroborate(loaded: LoadedCase, inputs: InputSet, backend: Backend, failure: Failure) -> Failure:
    """A backend answers for a failure only where a witness gets the model right."""
    if loaded.subject.torch_outputs is None:
        return _corroborate_without_torch(loaded, inputs, backend, failure)
    if backend is not FAST_WITNESS:
        own = try_backend(loaded.model, inputs, FAST_WITNESS)
        if own is not None and own.verdict != Verdict.GAP:
            return _unless_left_open(loaded, inputs, own)  # the model itself is in doubt
        if own is not None and not is_right(loaded.model, inputs, REFERENCE):
            return _unspecified(failure, "neither ONNX Runtime nor onnx.reference confirms the expected result")
        if failure.symptom != Symptom.VALUE and (reason := window_beyond_the_input(loaded.model)):
            return _unspecified(failure, reason)
    return _unless_left_open(loaded, inputs, failure)


def _corroborate_without_torch(loaded: LoadedCase, inputs: InputSet, backend: Backend, failure: Failure) -> Failure:
    if inputs.expected is None:
        raise BadInput(f"neither ONNX Runtime nor onnx.reference runs the model on these inputs: {failure.message}")
    if backend not in WITNESSES and failure.symptom != Symptom.RUNTIME_ERROR:
        dissent = try_backend(loaded.model, inputs, FAST_WITNESS)
        if dissent is not None and dissent.symptom != Symptom.RUNTIME_ERROR:
            return _unspecified(failure, "ONNX Runtime and onnx.reference disagree, so there is no expected result")
    return _unless_left_open(loaded, inputs, failure)


def _unless_left_open(loaded: LoadedCase, inputs: InputSet, failure: Failure) -> Failure:
    if failure.verdict != Verdict.BUG:
        return failure
    model = loaded.model
    # A runtime rejects a node's attributes when it loads the model, so no values are needed.
    if failure.symptom == Symptom.RUNTIME_ERROR and (reason := open_attributes(model)):
        return _unspecified(failure, reason)
    if failure.symptom not in (Symptom.VALUE, Symptom.SHAPE):
        return failure
    if loaded.subject.undefined:
        return _unspecified(failure, loaded.subject.undefined)
    if failure.symptom == Symptom.VALUE:
        contracts = loaded.contracts | ({BackendOptimizer.contract} if failure.optimized else set())
        for witness in WITNESSES:
            values = node_values(model, inputs.feeds, witness)
            found = open_point(model, values)
            if not found and Contract.REORDERS in contracts:
                found = reordering_overflows(values)
            if not found and failure.kind == Flaw.FLOAT32_PRECISION:
                found = narrow_attribute(model, values)
            if found:
                return replace(_unspecified(failure, found[1]), node=found[0])
    return failure


def _accepts_invalid(loaded: LoadedCase, backend: Backend, flaw: Failure, depths: Depths) -> Failure | None:
    """Accepting a model that breaks the spec is a bug only if something other than was meant comes out."""
    if flaw.kind not in TYPE_FLAWS or backend is REFERENCE:
        return None
    inputs = loaded.input_sets[0]
    failure = try_backend(loaded.model, inputs, backend, depths=depths)
    if failure is None or failure.symptom == Symptom.RUNTIME_ERROR or not is_right(loaded.model, inputs, REFERENCE):
        return None
    failure = _unless_left_open(loaded, inputs, failure)
    if failure.verdict != Verdict.BUG:
        return None
    message, kind = f"{failure.message}, from a model in which {flaw.message}", Miscomputed(failure.symptom)
    return replace(failure, symptom=Symptom.ACCEPTS_INVALID, kind=kind, message=message, node=flaw.node)


def _unspecified(failure: Failure, reason: str) -> Failure:
    return replace(failure, verdict=Verdict.UNSPECIFIED, kind=Excuse(reason), message=f"{reason}; {failure.message}")
