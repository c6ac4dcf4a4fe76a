"""Whether what one backend got wrong is a bug, once the witnesses and the spec have been heard. Runs in a worker."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from oracles.backends.base import Backend
from oracles.backends.reference import runs_as_written
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE
from oracles.backends.running import node_values
from oracles.cases import BadInput
from oracles.checks.onnx_unspecified import first_window_in_the_padding, open_attributes, rounds_a_pool_up
from oracles.checks.open_in_graphs import is_a_stated_limit
from oracles.pipeline import reach
from oracles.pipeline.backend_runs import is_right, try_backend, unspecified
from oracles.pipeline.loaded_case import LoadedCase
from oracles.results.failures import Failure, Miscomputed, Symptom, Verdict
from oracles.results.outputs import Feeds
from oracles.subjects.base import InputSet
from oracles.subjects.graph import LoadedGraph
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.transforms.backend_optimizer import BackendOptimizer


def corroborate(loaded: LoadedCase, inputs: InputSet, backend: Backend, failure: Failure) -> Failure:
    """For a bug. It may come back as unspecified, or as the fast witness's if the model itself is in doubt."""
    if reason := _why_it_may_raise(loaded, inputs, failure):
        return unspecified(failure, reason)
    if isinstance(loaded.subject, LoadedGraph):
        if not failure.optimized and is_a_stated_limit(failure.message):
            return replace(failure, verdict=Verdict.GAP)
        if reason := _why_a_graph_shows_nothing(loaded, inputs, failure):
            return unspecified(failure, reason)
    if failure.optimized:
        return _in_the_shared_optimizer(loaded, inputs, backend) or failure
    if isinstance(loaded.subject, LoadedOnnxFile):
        return _without_torch(loaded, inputs, failure)
    if backend is FAST_WITNESS:
        return failure
    own = try_backend(loaded.model, inputs, FAST_WITNESS)
    if own is not None and own.verdict == Verdict.BUG:
        return corroborate(loaded, inputs, FAST_WITNESS, own)
    if own is not None and not is_right(loaded.model, inputs, REFERENCE):
        return unspecified(failure, "neither ONNX Runtime nor onnx.reference confirms the expected result")
    is_about_shapes = failure.symptom in (Symptom.SHAPE, Symptom.RUNTIME_ERROR)
    if is_about_shapes and (reason := disputed_pool(loaded.model, inputs.feeds)):
        return unspecified(failure, reason)
    return failure


def _in_the_shared_optimizer(loaded: LoadedCase, inputs: InputSet, backend: Backend) -> Failure | None:
    if not (owner := backend.has_the_optimizer_of):
        return None
    own = try_backend(loaded.model, inputs, BACKENDS[owner], BackendOptimizer.step(owner))
    return own if own and own.verdict == Verdict.BUG and is_right(loaded.model, inputs, BACKENDS[owner]) else None


def _why_a_graph_shows_nothing(loaded: LoadedCase, inputs: InputSet, failure: Failure) -> str:
    if inputs.expected is None:
        return "neither witness runs the model"
    if failure.backend == REFERENCE.name and not runs_as_written(loaded.model):
        return "onnx.reference has no code of its own for this version of the op"
    assert isinstance(loaded.subject, LoadedGraph)
    return loaded.subject.why_open(failure)


def _without_torch(loaded: LoadedCase, inputs: InputSet, failure: Failure) -> Failure:
    if inputs.expected is None:
        raise BadInput(f"neither ONNX Runtime nor onnx.reference runs the model on these inputs: {failure.message}")
    assert isinstance(loaded.subject, LoadedOnnxFile)
    doubt = loaded.subject.consensus.doubt_about(failure)
    return unspecified(failure, doubt) if doubt else failure


def _why_it_may_raise(loaded: LoadedCase, inputs: InputSet, failure: Failure) -> str:
    if failure.symptom != Symptom.RUNTIME_ERROR:
        return ""
    model, node = loaded.model, failure.node
    return open_attributes(model, node) or reach.open_error(model, inputs.feeds, loaded.scopes, node)


def disputed_pool(model: onnx.ModelProto, feeds: Feeds) -> str:
    """Why the shape of one of its pools' results is open, if it is."""
    pools = rounds_a_pool_up(model)
    return first_window_in_the_padding(pools, node_values(model, feeds, FAST_WITNESS)) if pools else ""


def accepts_invalid(loaded: LoadedCase, failures: Sequence[Failure], flaw: Failure) -> Failure | None:
    """Accepting a model that breaks the spec is a bug only if something other than was meant comes out."""
    if not failures or failures[0].verdict != Verdict.BUG or failures[0].symptom == Symptom.RUNTIME_ERROR:
        return None
    if not is_right(loaded.model, loaded.input_sets[0], REFERENCE):
        return None
    failure = failures[0]
    message, kind = f"{failure.message}, from a model in which {flaw.message}", Miscomputed(failure.symptom)
    return replace(failure, symptom=Symptom.ACCEPTS_INVALID, kind=kind, message=message, node=flaw.node)
