"""The experiments that blame rests on. Each runs in a worker, and may take it down."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import onnx

from generators.eager.call_traits import array_traits
from generators.program.traits import Trait
from generators.program.values import is_float
from oracles.backends.base import Backend, Failed, Refused
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE, WITNESSES, witnesses_for
from oracles.backends.running import for_backend, node_values, run_on
from oracles.blame.library_habits import ExportFacts, Located, site_in_the_exporter
from oracles.cache import Recent
from oracles.cases import Case, Step
from oracles.checks.compare import as_number, fits
from oracles.checks.onnx_unspecified import Scope
from oracles.checks.preconditions import broken_precondition
from oracles.onnx_graphs import graphs, weights
from oracles.onnx_graphs.cutting import nodes_as_model, single_nodes
from oracles.pipeline import reach
from oracles.pipeline.backend_runs import differences_in, is_right, try_backend
from oracles.pipeline.implied_steps import ways_to_run
from oracles.pipeline.judging import fault_behind_a_refusal, judge
from oracles.pipeline.loaded_case import LoadedCase, load, load_torch_model
from oracles.results.blame import NamedCause, Opinion, Translation
from oracles.results.failures import Failure, Flaw, Mismatch, Symptom, Verdict
from oracles.results.installed import TransformInfo
from oracles.results.outputs import Feeds, Output
from oracles.stages import Stage, StepFailed, during
from oracles.subjects import onnx_rounding
from oracles.subjects.base import InputSet
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.subjects.torch_model import LoadedTorchModel
from oracles.transforms.registry import transform_for

_lone: Recent[list["_LoneNode"]] = Recent()


# Is it the model or the backend?


def opinion(case: Case, failure: Failure, name: str) -> Opinion:
    """What another backend makes of the model on which `failure.backend` went wrong."""
    loaded, backend = load(case), BACKENDS[name]
    inputs = loaded.inputs_of(failure)
    try:
        result = run_on(backend, loaded.model, inputs.feeds)
    except Refused:
        return Opinion.NONE
    except Failed:
        return Opinion.FAILS
    if any(output.values is None for output in result.outputs) or _narrows(backend, inputs):
        return Opinion.NONE
    own = next((one for one in differences_in(result, inputs, backend) if one.verdict == Verdict.BUG), None)
    if own is None:
        return Opinion.RIGHT
    if failure.mismatch is None:
        return Opinion.OTHER
    suspect = run_on(BACKENDS[failure.backend], loaded.model, inputs.feeds, failure.optimized).outputs
    places = [one for one in (failure, own) if one.mismatch and one.symptom == failure.symptom] or [failure]
    return Opinion.SAME if any(_agree(suspect, result.outputs, place) for place in places) else Opinion.OTHER


def votes_against(case: Case, failure: Failure) -> list[str]:
    """The nodes of an ONNX file at which the failing backend was outvoted, and by whom."""
    subject = load(case).subject
    if not isinstance(subject, LoadedOnnxFile):
        return []
    lost = (vote for vote in subject.consensus.votes if vote.is_settled and failure.backend in vote.against)
    return list(dict.fromkeys(f"{vote.summary}." for vote in lost))


def _narrows(backend: Backend, inputs: InputSet) -> bool:
    return any(array.dtype.name in backend.narrows for array in (*inputs.feeds.values(), *(inputs.expected or ())))


def _agree(suspect: Sequence[Output], witness: Sequence[Output], failure: Failure) -> bool:
    assert failure.mismatch is not None
    index = failure.mismatch.output
    if len(suspect) != len(witness) or failure.kind == Flaw.OUTPUT_COUNT:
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
    loaded, witness = load(case), witnesses_for(failure)[0]
    model, inputs = loaded.model, loaded.inputs_of(failure)
    values = node_values(model, inputs.feeds, witness)
    is_rejected = failure.symptom == Symptom.RUNTIME_ERROR and not failure.optimized
    if is_rejected and (flaw := broken_precondition(model, _completed(model, inputs.feeds, values))):
        return flaw
    if is_rejected and (reason := reach.open_error(model, inputs.feeds, [Scope.WITHOUT_TORCH], failure.node)):
        return f"The model runs into what the spec leaves open: {reason}."
    if fault := fault_behind_a_refusal(case, loaded, failure):
        return fault[1]
    if not is_right(model, inputs, witness):
        return ""
    return next((f"The model {claim}" for _, claim in false_declarations(model.graph, values)), "")


def false_declarations(graph: onnx.GraphProto, values: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str]]:
    """The name of each value that is not as declared, and the end of a sentence on it. Backends trust declarations."""
    sizes: dict[str, int] = {}
    for value in (*graph.input, *graph.value_info, *graph.output):
        array, dtype, shape = values.get(value.name), graphs.dtype_of(value), graphs.shape_of(value)
        if array is None:
            continue
        if dtype not in (None, array.dtype.name) or not fits(shape, array.shape):
            actual = f"{array.dtype.name}{list(array.shape)}"
            yield value.name, f"declares {value.name!r} as {dtype}{list(shape or ())}, and it is {actual}."
        for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
            if dim.dim_param and sizes.setdefault(dim.dim_param, size) != size:
                yield value.name, f"gives the one name {dim.dim_param!r} to sizes of {sizes[dim.dim_param]} and {size}."


def opinion_node_by_node(case: Case, failure: Failure) -> Opinion:
    """Of `onnx.reference`, on a model that it does not run whole. ONNX Runtime stands in where it has to."""
    loaded = load(case)
    inputs = loaded.inputs_of(failure)
    values, stood_in = _values_node_by_node(loaded.model, inputs.feeds)
    arrays = [values.get(output.name) for output in loaded.model.graph.output]
    outputs = [Output(array.dtype.name, array.shape, array) for array in arrays if array is not None]
    if inputs.expected is None or len(outputs) != len(arrays):
        return Opinion.NONE
    if not inputs.differences(inputs.expected, outputs, inputs.spread):
        return Opinion.RIGHT
    # The suspect has had a hand in this result. It counts only if that hand has touched no more than sizes and indices.
    touched = (values[name] for node in stood_in for name in (*node.input, *node.output) if name)
    if not failure.mismatch or not is_float(inputs.expected[failure.mismatch.output]) or any(map(is_float, touched)):
        return Opinion.NONE
    suspect = run_on(BACKENDS[failure.backend], loaded.model, inputs.feeds, failure.optimized).outputs
    return Opinion.SAME if _agree(suspect, outputs, failure) else Opinion.NONE


def _completed(model: onnx.ModelProto, feeds: Feeds, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """For the values from a witness that may not have run the model."""
    has_run = all(output.name in values for output in model.graph.output)
    return values if has_run else _values_node_by_node(model, feeds)[0]


def _values_node_by_node(model: onnx.ModelProto, feeds: Feeds) -> tuple[dict[str, np.ndarray], list[onnx.NodeProto]]:
    """Each from `onnx.reference`, or else from ONNX Runtime, as far as either gets; and the nodes that needed that."""
    stood_in = []
    values = {tensor.name: weights.to_array(tensor) for tensor in model.graph.initializer} | dict(feeds)
    for node in model.graph.node:
        if any(name not in values for name in node.input if name):
            continue
        given = {name: values[name] for name in graphs.names_read(node) if name in values}
        names = [name for name in node.output if name]
        piece, own_feeds = nodes_as_model([node], model.opset_import, given, names)
        for witness in (REFERENCE, FAST_WITNESS):
            made = node_values(piece, own_feeds, witness)
            if made.keys() >= set(names):
                values |= {name: made[name] for name in names}
                if witness is FAST_WITNESS:
                    stood_in.append(node)
                break
    return values, stood_in


# Which pass of a transform?


def passes_unoptimized(case: Case, failure: Failure) -> bool:
    loaded = load(case)
    return is_right(loaded.model, loaded.inputs_of(failure), BACKENDS[failure.backend])


def describe_transform(step: Step) -> TransformInfo:
    transform = transform_for(step)
    return TransformInfo(transform.project, transform.switched_off)


def passes_of(case: Case, position: int) -> list[str]:
    step, model = case.steps[position], load(case.before(position)).model
    with during(step.stage):
        return list(transform_for(step).passes(weights.embedded(model)))


def script_of_step(case: Case, position: int) -> str:
    step, rewriter = load(case).rewriters[position]
    return rewriter.script(step.skip)


def option_without(backend: str, skipped_pass: str) -> str:
    return BACKENDS[backend].option_without(skipped_pass)


def still_shows(case: Case, failure: Failure) -> bool:
    """Whether a spelled-out case has the failure. It asks for no second opinion, since it is called for each pass."""
    if not failure.backend:
        return judge(case, (), quick=True).like(failure) is not None
    loaded = load(case)
    try:
        model, backend = loaded.model, BACKENDS[failure.backend]
    except StepFailed:
        return True  # without a model, nothing clears the rest of the transform
    own = try_backend(model, loaded.inputs_of(failure), backend, ways_to_run(case, backend)[0])
    return own is not None and own.symptom == failure.symptom


# Which function of the exporter?


def translators(case: Case, failure: Failure) -> Located:
    """For a bare export: where the fault is, if that can be told, and the functions to look at."""
    subject = load_torch_model(case)
    try:
        made = subject.translations()
    except StepFailed:
        return None, ()
    model = subject.model if failure.has_model else None
    facts = export_facts(failure, made, subject, model, subject.torch_outputs)
    if failure.mismatch and failure.symptom == Symptom.SHAPE and failure.kind == Flaw.DECLARED:
        facts = replace(facts, misdeclared_node=_misdeclared_node(subject, failure.mismatch))
    located = site_in_the_exporter(facts)
    return _beyond_doubt(located, made, failure) if case.subject.script else located


def export_facts(
    failure: Failure,
    made: Sequence[Translation],
    subject: LoadedTorchModel,
    model: onnx.ModelProto | None,
    expected: Sequence[np.ndarray],
) -> ExportFacts:
    """Of the subject's whole model, or of one op's nodes."""
    facts = ExportFacts(failure, made, frozenset().union(*subject.traits(failure.run).values()))
    if model is None:
        return facts
    facts = replace(facts, casts_to=_cast_targets(model))
    if failure.mismatch and failure.symptom == Symptom.VALUE:
        return replace(facts, wants_integers=not is_float(expected[failure.mismatch.output]))
    if failure.mismatch and failure.symptom == Symptom.DTYPE:
        return replace(facts, cast_took_the_dtype=_comes_from_a_cast(model, failure.mismatch))
    return facts


def _beyond_doubt(located: Located, made: Sequence[Translation], failure: Failure) -> Located:
    """In a minimal program every function has a part in the failure. In a whole model, most have none."""
    site, functions = located
    suspects = [one for one in made if one.node == failure.node] or [one for one in made if one.node != "Constant"]
    if len({one.translator for one in suspects}) == 1 or len({one.emitter for one in suspects}) == 1:
        return site, functions
    return (site if isinstance(site, NamedCause) else None), ()


def _cast_targets(model: onnx.ModelProto) -> frozenset[str]:
    casts = (graphs.attributes_of(node) for node in model.graph.node if node.op_type == "Cast")
    return frozenset(onnx.helper.tensor_dtype_to_np_dtype(cast["to"]).name for cast in casts if cast.get("to"))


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


def _misdeclared_node(subject: LoadedTorchModel, mismatch: Mismatch) -> str:
    """The type of the node that makes an output, if the output is right and only its declared shape is not."""
    model = subject.model
    name = model.graph.output[mismatch.output].name
    actual = node_values(model, subject.input_sets(model)[0].feeds, FAST_WITNESS).get(name)
    if actual is None or actual.shape != subject.torch_outputs[mismatch.output].shape:
        return ""
    return next((node.op_type for node in model.graph.node if name in node.output), "")


# Which node of the backend?


@dataclass(frozen=True)
class _LoneNode:
    """One node as a model, with the values that a witness saw go in and come out."""

    model: onnx.ModelProto
    inputs: InputSet
    traits: tuple[Trait, ...]  # of its first input


def lone_nodes(case: Case, failure: Failure) -> list[tuple[str, tuple[Trait, ...]]]:
    """The type of each node that can be tried alone, and what is out of the ordinary about its inputs."""
    return [(node.model.graph.node[0].op_type, node.traits) for node in _lone_nodes(case, failure)]


def every_node_goes_alone(case: Case, failure: Failure) -> bool:
    return len(_lone_nodes(case, failure)) == sum(any(node.input) for node in load(case).model.graph.node)


def fails_alone(case: Case, failure: Failure, index: int) -> bool:
    node = _lone_nodes(case, failure)[index]
    own = try_backend(node.model, node.inputs, BACKENDS[failure.backend])
    if own is None or own.verdict != Verdict.BUG:
        return False
    return own.kind == failure.kind if own.symptom == Symptom.RUNTIME_ERROR else failure.mismatch is not None


def backend_view(case: Case, failure: Failure) -> str:
    loaded = load(case)
    model, feeds = loaded.model, loaded.inputs_of(failure).feeds
    backend = BACKENDS[failure.backend]
    with during(Stage.RUN, backend.name):
        return backend.explain(for_backend(backend, model), feeds)


def _lone_nodes(case: Case, failure: Failure) -> list[_LoneNode]:
    def cut() -> list[_LoneNode]:
        loaded = load(case)
        model, inputs = loaded.model, loaded.inputs_of(failure)
        others = [witness for witness in WITNESSES if witness.name != failure.backend]
        witness = next((other for other in others if is_right(model, inputs, other)), others[-1])
        values = _completed(model, inputs.feeds, node_values(model, inputs.feeds, witness))
        return [_lone_node(loaded, piece, feeds, values) for piece, feeds in single_nodes(model, values)]

    return _lone.fetch((case, failure), cut)


def _lone_node(loaded: LoadedCase, model: onnx.ModelProto, feeds: Feeds, values: Mapping[str, np.ndarray]) -> _LoneNode:
    expected = [values[output.name] for output in model.graph.output]
    traits = set(array_traits(values[next(filter(None, model.graph.node[0].input))]))
    if any(array.size == 0 for array in expected):
        traits.add(Trait.EMPTY)
    inputs = InputSet(0, feeds, expected, cache(partial(onnx_rounding.spread, model, feeds, expected)))
    return _LoneNode(model, loaded.with_open_points(model, inputs), tuple(sorted(traits)))
