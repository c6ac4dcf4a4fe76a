"""One run of one backend, held against the expected outputs with no second opinion. Runs in a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import onnx

from oracles import messages, remote
from oracles.backends.base import Backend, Failed, Refused, Result, TooLarge
from oracles.backends.registry import BACKENDS, FAST_WITNESS, WITNESSES
from oracles.backends.running import run_on
from oracles.cases import Step
from oracles.checks.onnx_unspecified import Scope
from oracles.checks.tolerance import OpenElements
from oracles.results.failures import DEATHS, Depth, Excuse, Failure, Flaw, Kind, Symptom, Verdict, Wording
from oracles.results.outputs import Output
from oracles.stages import Stage
from oracles.subjects.base import InputSet
from oracles.transforms.backend_optimizer import BackendOptimizer
from oracles.transforms.base import Contract


@dataclass(frozen=True)
class BackendRun:
    failures: Sequence[Failure] = ()  # the gravest first
    depth: Depth | None = None  # if it took the model
    caveat: str = ""  # why some of its values could not be compared
    refused_range: Failure | None = None  # a gap of the model as such, which did not stop this run


def run_backend(
    model: onnx.ModelProto, inputs: InputSet, backend: Backend, optimizer: Step | None = None
) -> BackendRun:
    optimized, was_spoiled = optimizer is not None, remote.spoiled.is_set()
    located = partial(replace, stage=Stage.RUN, backend=backend.name, optimized=optimized, run=inputs.index)
    try:
        result = run_on(
            backend.over(inputs.ranges), model, inputs.feeds, optimized, optimizer.skip if optimizer else ""
        )
    except TooLarge as error:
        run = BackendRun(caveat=str(error))
    except (Refused, Failed) as error:
        failure = _runtime_error(model, error, optimized)
        if was_spoiled and error.depth == Depth.GPU:
            failure = unspecified(failure, "an earlier error on the GPU has spoiled the process")
        run = BackendRun([failure])
    else:
        run = BackendRun(differences_in(result, inputs, backend, optimized), result.depth, _caveat(result, inputs))
        if result.refused_range:
            gap = Failure(Verdict.GAP, Symptom.RUNTIME_ERROR, Flaw.SHAPE_RANGE, result.refused_range)
            run = replace(run, refused_range=located(gap, depth=result.depth))
    return replace(run, failures=[located(failure) for failure in run.failures])


def try_backend(
    model: onnx.ModelProto, inputs: InputSet, backend: Backend, optimizer: Step | None = None
) -> Failure | None:
    """Its bug or its gap. A difference at an open point is neither."""
    failures = run_backend(model, inputs, backend, optimizer).failures
    return next((failure for failure in failures if failure.verdict != Verdict.UNSPECIFIED), None)


def backend_behind(failure: Failure, model: onnx.ModelProto, inputs: InputSet) -> Backend:
    """As it showed the failure: over the range of the shapes, unless it fell back on those of these inputs."""
    backend = BACKENDS[failure.backend]
    ranged = backend.over(inputs.ranges)
    if ranged is backend or failure.kind == Flaw.SHAPE_RANGE or failure.symptom in DEATHS:
        return ranged
    return backend if run_backend(model, inputs, backend).refused_range else ranged


def is_right(model: onnx.ModelProto, inputs: InputSet, backend: Backend) -> bool:
    if inputs.expected is None:
        return False
    run = run_backend(model, inputs, backend)
    return run.depth is not None and all(failure.verdict == Verdict.UNSPECIFIED for failure in run.failures)


def differences_in(result: Result, inputs: InputSet, backend: Backend, optimized: bool = False) -> list[Failure]:
    if inputs.expected is None:
        return []

    def open_points(has_small_errors: bool) -> Sequence[OpenElements]:
        scopes = set() if backend in WITNESSES else {Scope.OTHER_BACKENDS}
        # Where a plain run of a witness gets past a NaN of the export's own, others need not.
        if inputs.spread().meets_nan or optimized or backend is not FAST_WITNESS:
            scopes.add(Scope.GIVEN_NAN)
        if backend.runs_shaders:
            scopes.add(Scope.SHADERS)
        if has_small_errors:
            scopes.add(Scope.FLOAT32_ROUNDING)
        return inputs.open_points(frozenset(scopes), optimized and BackendOptimizer.contract == Contract.REORDERS)

    outputs = result.outputs if inputs.compares_values else [Output(one.dtype, one.shape) for one in result.outputs]
    if inputs.narrow_spread and not inputs.differences(inputs.expected, outputs, inputs.narrow_spread, backend.narrows):
        return []
    return [
        replace(failure, kind=_kind(failure, inputs), depth=result.depth, message=inputs.label + failure.message)
        for failure in inputs.differences(inputs.expected, outputs, inputs.spread, backend.narrows, open_points)
    ]


def unspecified(failure: Failure, reason: str) -> Failure:
    return replace(failure, verdict=Verdict.UNSPECIFIED, kind=Excuse(reason), message=f"{reason}; {failure.message}")


def _kind(failure: Failure, inputs: InputSet) -> Kind:
    is_lost = failure.symptom == Symptom.VALUE and failure.mismatch and inputs.misses_a_write(failure.mismatch)
    return Flaw.LOST_WRITE if is_lost else failure.kind


def _caveat(result: Result, inputs: InputSet) -> str:
    if inputs.expected is None:
        return "nothing else runs the model, so there are no expected outputs"
    if not inputs.compares_values:
        return inputs.caveat or "a transform may change the values, so only dtypes and shapes are compared"
    if any(output.values is None for output in result.outputs):
        return f"not all of the values are compared: {result.note or result.depth.meaning}"
    for output, expected in zip(result.outputs, inputs.expected, strict=False):
        if output.dtype != expected.dtype.name:
            return f"it returns {expected.dtype.name} as {output.dtype}, and those values are not compared"
    return inputs.caveat


def _runtime_error(model: onnx.ModelProto, error: Refused | Failed, optimized: bool) -> Failure:
    text, verdict = str(error), Verdict.GAP if isinstance(error, Refused) else Verdict.BUG
    failure = Failure(verdict, Symptom.RUNTIME_ERROR, Wording(messages.normalize(text)), messages.headline(text))
    node = messages.leading_node(text, {one.op_type for one in model.graph.node})
    return replace(failure, depth=error.depth, node=node if verdict == Verdict.BUG and not optimized else "")
