"""The experiments that blame rests on. Each runs in a worker, and may take it down."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
import onnx

from generators.eager import execution
from generators.eager.call_traits import array_traits
from generators.eager.decompose import decompose, only_aten_op
from generators.program.dtypes import FLOATS
from generators.program.model import Program, Tensor
from generators.program.values import is_float
from oracles import cache as export_cache
from oracles.backends.base import Backend, Failed, Feeds, Output, Refused
from oracles.backends.registry import BACKENDS, WITNESSES
from oracles.cases import Case
from oracles.checks import onnx_rounding
from oracles.checks.compare import as_number, fits
from oracles.checks.preconditions import broken_precondition
from oracles.exporters.base import ExportFailed, Translation
from oracles.exporters.registry import EXPORTERS, nearest_opset
from oracles.onnx_graphs import graphs
from oracles.pipeline.judging import failures_of, is_right, try_backend
from oracles.pipeline.loading import ProgramTrial, Run, TorchTrial, Trial, new_trial, open_trial
from oracles.remote import EAGER, EXPORT, enter
from oracles.results.failures import DECLARED, OUTPUT_COUNT, CodeLocation, Failure, Mismatch, Opinion, Symptom, Verdict

IMPLICIT_CASTS = "the casts that the exporter adds after translating"
_NODE_TYPES_OF_AN_ALGORITHM = 4  # a function that makes fewer only does as its caller says


def values_of(program: Program, run: int) -> dict[str, Tensor] | None:
    enter(EAGER)
    try:
        return execution.trace(program, run)
    except execution.Rejected:
        return None


def decomposed(program: Program) -> Program | None:
    enter(EAGER)
    return decompose(program)


def core_of(program: Program, index: int) -> str:
    enter(EAGER)
    return only_aten_op(program, index)


def ways_around(case: Case) -> tuple[int, bool, bool]:
    """The nearest opset that the exporter targets, whether it has an optimizer, and whether it converts by itself."""
    exporter = EXPORTERS[case.exporter]
    return nearest_opset(exporter, case.opset), exporter.has_optimizer, case.opset in exporter.converts_to


def opinion(case: Case, failure: Failure, name: str) -> Opinion:
    """What another backend makes of the model on which `failure.backend` went wrong."""
    trial = open_trial(case, quick=True)
    run, backend = _failing_run(trial, failure), BACKENDS[name]
    enter(name)
    try:
        result = backend.run(trial.model, run.feeds)
    except Refused:
        return Opinion.NONE
    except Failed:
        return Opinion.FAILS
    if any(output.values is None for output in result.outputs) or _narrows(backend, run):
        return Opinion.NONE
    own = try_backend(trial, run, backend, compute=lambda: result)
    if own is None or own.verdict != Verdict.BUG:
        return Opinion.NONE if own else Opinion.RIGHT
    if failure.mismatch is None:
        return Opinion.OTHER
    suspect = BACKENDS[failure.backend].run(trial.model, run.feeds).outputs
    places = [one for one in (failure, own) if one.mismatch and one.symptom == failure.symptom] or [failure]
    return Opinion.SAME if any(_agree(suspect, result.outputs, place) for place in places) else Opinion.OTHER


def _narrows(backend: Backend, run: Run) -> bool:
    return any(array.dtype.name in backend.narrows for array in (*run.feeds.values(), *(run.expected or ())))


def _agree(suspect: Sequence[Output], witness: Sequence[Output], failure: Failure) -> bool:
    assert failure.mismatch is not None
    index = failure.mismatch.output
    if len(suspect) != len(witness) or failure.kind == OUTPUT_COUNT:
        return len(suspect) == len(witness)
    ours, theirs = suspect[index].values, witness[index].values
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return False
    if failure.symptom != Symptom.VALUE:
        return failure.symptom == Symptom.SHAPE or ours.dtype == theirs.dtype
    # Alike means much closer to each other than to the expected value, at the element that is wrong.
    one, other = (float(array.reshape(-1)[failure.mismatch.element]) for array in (ours, theirs))
    expected = as_number(failure.mismatch.expected)
    error = abs(one - expected) if np.isfinite(expected) else abs(one)
    return bool(np.isclose(one, other, rtol=0, atol=np.nan_to_num(error, posinf=0) / 4, equal_nan=True))


def hidden_flaw(case: Case, failure: Failure) -> str:
    """What is wrong with a model that passes the checker, given the values that flow through it."""
    trial = open_trial(case, quick=True)
    run = _failing_run(trial, failure)
    witness = WITNESSES[failure.backend == WITNESSES[0].name and not failure.optimized]
    enter(witness.name)
    values = graphs.node_values(trial.model, run.feeds, witness)
    if failure.symptom == Symptom.RUNTIME_ERROR and not failure.optimized:
        return broken_precondition(trial.model, values) or _false_declaration(trial, run, witness, values)
    return _false_declaration(trial, run, witness, values)


def _false_declaration(trial: Trial, run: Run, witness: Backend, values: Mapping[str, np.ndarray]) -> str:
    """Backends trust what a model declares."""
    graph = trial.model.graph
    sizes: dict[str, int] = {}
    for value in (*graph.input, *graph.value_info, *graph.output) if is_right(trial, run, witness) else ():
        array, dtype, shape = values.get(value.name), graphs.dtype_of(value), graphs.shape_of(value)
        if array is not None and (dtype not in (None, array.dtype.name) or not fits(shape, array.shape)):
            actual = f"{array.dtype.name}{list(array.shape)}"
            return f"The model declares {value.name!r} as {dtype}{list(shape or ())}, and it is {actual}."
        for dim, size in zip(value.type.tensor_type.shape.dim, () if array is None else array.shape, strict=False):
            if dim.dim_param and sizes.setdefault(dim.dim_param, size) != size:
                return f"The model gives the one name {dim.dim_param!r} to sizes of {sizes[dim.dim_param]} and {size}."
    return ""


def backend_passes(case: Case, failure: Failure) -> list[str]:
    return list(BACKENDS[failure.backend].passes(open_trial(case, quick=True).model))


def is_right_without_pass(case: Case, failure: Failure, name: str) -> bool:
    trial, backend = open_trial(case, quick=True), BACKENDS[failure.backend]
    run = _failing_run(trial, failure)
    return (
        try_backend(trial, run, backend, True, compute=partial(backend.run_without, trial.model, run.feeds, name))
        is None
    )


def rewrite_rules(case: Case, failure: Failure, skip: str = "") -> tuple[list[str], bool]:
    """The exporter's rewrite rules that fire with `skip` left out, and whether the failure is still there."""
    exporter = EXPORTERS[case.exporter]
    backends = [BACKENDS[failure.backend]] if failure.backend else []
    trial = new_trial(case)
    with exporter.shortcuts(), exporter.optimizer_passes(skip) as fired:
        failures = list(failures_of(trial, backends, {}))
    if isinstance(trial, ProgramTrial):
        export_cache.forget(trial.graph_key)
    return fired, any(other.identity == failure.identity for other in failures)


def translators(case: Case, failure: Failure) -> tuple[str, tuple[CodeLocation, ...]]:
    """The function that made the node at fault, if there is one, and the functions to look at."""
    exporter = EXPORTERS[case.exporter]
    # The same case that blame has just tried, so its export is at hand.
    plain = replace(case, opset=nearest_opset(exporter, case.opset), optimize=not exporter.has_optimizer)
    trial = open_trial(plain, quick=True)
    assert isinstance(trial, TorchTrial)
    try:
        known = trial.export.translations if exporter.has_optimizer else None
    except ExportFailed:
        return "", ()
    enter(EXPORT)
    made: list[Translation] = known() if known else exporter.translations(trial.request)
    sources = _sources(made)
    if failure.node == "Cast" and _has_implicit_casts(trial.model, made):
        return IMPLICIT_CASTS, sources
    if culprit := next((one for one in reversed(made) if one.node == failure.node), None):
        return culprit.emitter.function, tuple(dict.fromkeys([culprit.emitter, culprit.translator]))
    if failure.symptom == Symptom.DTYPE and failure.mismatch and _comes_from_a_cast(trial.model, failure.mismatch):
        casts = [one.translator for one in made if one.node == "Cast" and one.to in ("", failure.mismatch.actual)]
        if not casts:
            return IMPLICIT_CASTS, sources
        if len(sources) > 1:  # the Cast is an op of its own, which many others may lead to
            return casts[-1].function, tuple(dict.fromkeys([casts[-1], *sources]))
    if failure.symptom == Symptom.VALUE and (helper := _float_caster(trial, failure, made)):
        return helper.function, (helper, *sources)
    if failure.kind == DECLARED and failure.symptom == Symptom.SHAPE and failure.mismatch:
        return _only_declared(trial, failure.mismatch), sources
    return "", sources


def _sources(made: Sequence[Translation]) -> tuple[CodeLocation, ...]:
    """The translating functions, last first. A lone one gives way to a private one that makes most of its nodes."""
    computing = [one for one in reversed(made) if one.node != "Constant"]
    sources = tuple(dict.fromkeys(one.translator for one in computing))
    for emitter, count in Counter(one.emitter for one in computing).most_common(1):
        is_thin = len({one.node for one in computing if one.emitter == emitter}) < _NODE_TYPES_OF_AN_ALGORITHM
        if len(sources) == 1 and emitter.function.startswith("_") and 2 * count > len(computing) and not is_thin:
            return (emitter,)
    return sources


def _float_caster(trial: TorchTrial, failure: Failure, made: Sequence[Translation]) -> CodeLocation | None:
    """A function, shared by several ops, that puts large integers through floats."""
    has_large_integers = any("large integers" in traits for traits in trial.traits(failure.run).values())
    if not has_large_integers or not failure.mismatch or is_float(trial.expected[0][failure.mismatch.output]):
        return None
    return next((one.emitter for one in made if one.to in FLOATS and one.emitter != one.translator), None)


def _has_implicit_casts(model: onnx.ModelProto, made: Sequence[Translation]) -> bool:
    """Whether the model casts to a dtype that no translating function asked for."""
    asked = {one.to for one in made if one.node == "Cast"}
    codes = {
        item.i for node in model.graph.node for item in node.attribute if (node.op_type, item.name) == ("Cast", "to")
    }
    return "" not in asked and any(onnx.helper.tensor_dtype_to_np_dtype(code).name not in asked for code in codes)


def _comes_from_a_cast(model: onnx.ModelProto, mismatch: Mismatch) -> bool:
    """Whether an output had the expected dtype until a Cast took it away."""
    graph = graphs.infer_afresh(model).graph
    dtypes = {value.name: graphs.dtype_of(value) for value in (*graph.input, *graph.value_info, *graph.output)}
    wrong = {graph.output[mismatch.output].name}
    for node in reversed(graph.node):
        if wrong.intersection(node.output):
            if node.op_type == "Cast" and dtypes.get(node.input[0]) == mismatch.expected:
                return True
            wrong.update(name for name in node.input if dtypes.get(name) == mismatch.actual)
    return False


def _only_declared(trial: TorchTrial, mismatch: Mismatch) -> str:
    """If the nodes are right and only the declaration is not, the fault is in the shape inference for the last one."""
    run, graph = trial.runs[0], trial.model.graph
    name = graph.output[mismatch.output].name
    enter(WITNESSES[0].name)
    actual = graphs.node_values(trial.model, run.feeds, WITNESSES[0]).get(name)
    if actual is None or actual.shape != trial.expected[0][mismatch.output].shape:
        return ""
    return next((f"shape inference for {node.op_type}" for node in graph.node if name in node.output), "")


def lone_nodes(case: Case, failure: Failure) -> list[tuple[str, tuple[str, ...]]]:
    """The type of each node that can be tried alone, and what is out of the ordinary about its inputs."""
    return [(node.model.graph.node[0].op_type, node.input_traits()) for node in _lone_nodes(case, failure)]


def every_node_goes_alone(case: Case, failure: Failure) -> bool:
    nodes = open_trial(case, quick=True).model.graph.node
    return len(_lone_nodes(case, failure)) == sum(any(node.input) for node in nodes)


def fails_alone(case: Case, failure: Failure, index: int) -> bool:
    node = _lone_nodes(case, failure)[index]
    own = try_backend(node, node.runs[0], BACKENDS[failure.backend])
    if own is None or own.verdict != Verdict.BUG:
        return False
    return own.kind == failure.kind if own.symptom == Symptom.RUNTIME_ERROR else failure.mismatch is not None


def backend_view(case: Case, failure: Failure) -> str:
    trial = open_trial(case, quick=True)
    feeds = _failing_run(trial, failure).feeds
    enter(failure.backend)
    return BACKENDS[failure.backend].explain(trial.model, feeds)


class _NodeTrial(Trial):
    """One node, with the values that a witness saw go in and come out."""

    def __init__(self, model: onnx.ModelProto, feeds: Feeds, values: Mapping[str, np.ndarray]) -> None:
        self._model, self._feeds, self._values = model, feeds, values

    @property
    def model(self) -> onnx.ModelProto:
        return self._model

    @property
    def runs(self) -> list[Run]:
        expected = [self._values[output.name] for output in self.model.graph.output]
        return [Run(0, self._feeds, expected, cache(partial(onnx_rounding.spread, self.model, self._feeds)))]

    def input_traits(self) -> tuple[str, ...]:
        first = next(filter(None, self.model.graph.node[0].input))
        yields_nothing = any(self._values[output.name].size == 0 for output in self.model.graph.output)
        return tuple(sorted({*array_traits(self._values[first]), *["an empty tensor"] * yields_nothing}))


@lru_cache(maxsize=1)
def _lone_nodes(case: Case, failure: Failure) -> list[_NodeTrial]:
    trial = open_trial(case, quick=True)
    run = _failing_run(trial, failure)
    others = [witness for witness in WITNESSES if witness.name != failure.backend]
    witness = next((other for other in others if is_right(trial, run, other)), others[-1])
    enter(witness.name)
    values = graphs.node_values(trial.model, run.feeds, witness)
    return [_NodeTrial(model, feeds, values) for model, feeds in graphs.single_nodes(trial.model, values)]


def _failing_run(trial: Trial, failure: Failure) -> Run:
    return next((run for run in trial.runs if run.index == failure.run), trial.runs[0])
