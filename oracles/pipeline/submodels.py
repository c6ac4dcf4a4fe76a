"""Cuts pieces out of a user's model, with the real values that reach them. Runs in a worker."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import onnx

from generators.eager.model_calls import ModelCalls, new_recorder
from generators.program.program import Program
from generators.program.values import from_array
from oracles.backends.registry import witnesses_for
from oracles.backends.running import node_values
from oracles.cache import Recent
from oracles.cases import Case, OnnxFile
from oracles.onnx_graphs import graphs, layouts
from oracles.onnx_graphs.cutting import Cutter
from oracles.pipeline.loaded_case import load, load_torch_model
from oracles.results.failures import Failure, Symptom
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during
from oracles.subjects.onnx_file import portable
from oracles.subjects.source_lines import parts_of, place_of

_calls: Recent[ModelCalls] = Recent()
_graph: Recent[tuple[onnx.ModelProto, Mapping[str, np.ndarray]]] = Recent()


def suspect_calls(case: Case, failure: Failure) -> list[int]:
    """The positions of the model's calls. An error that is raised at one line comes from no other."""
    calls = model_calls(case, failure.run).calls
    is_placed = failure.symptom == Symptom.EXPORT_ERROR and failure.user_line
    return [end for end, call in enumerate(calls) if not is_placed or call.place.line == failure.user_line]


def torch_piece(case: Case, run: int, end: int, length: int) -> tuple[Program, str, str]:
    """A few calls of a script's model, and the line and the module of the last."""
    calls = model_calls(case, run)
    return calls.window(end, length), calls.calls[end].place.line, calls.calls[end].place.module


def user_module(case: Case, failure: Failure) -> str:
    return load(case).subject.user_module(failure)


def cuttable_nodes(case: Case, failure: Failure) -> list[int]:
    """The positions of the nodes that compute something."""
    model, _ = _model_and_values(case, failure)
    return [i for i, node in enumerate(model.graph.node) if node.op_type != "Constant"]


def node_types(case: Case) -> list[str]:
    return [node.op_type for node in load(case).model.graph.node if node.op_type != "Constant"]


def unusual_outputs(case: Case) -> str:
    return layouts.unusual_outputs(load(case).model)


def onnx_piece(case: Case, failure: Failure, positions: Collection[int]) -> Case | None:
    model, values = _model_and_values(case, failure)
    cut = Cutter(model).piece(positions, values)
    return case_of_piece(case, *cut) if cut else None


def case_of_piece(case: Case, piece: onnx.ModelProto, feeds: Feeds) -> Case | None:
    tensors = tuple((name, from_array(array)) for name, array in feeds.items())
    ops = tuple(node.op_type for node in piece.graph.node)
    source = case.subject.path if isinstance(case.subject, OnnxFile) else ""
    file = portable(OnnxFile(case.subject.name, b"", tensors, ops, source), piece)
    return Case(file, "", graphs.opset_of(piece)) if file else None


def model_calls(case: Case, run: int) -> ModelCalls:
    def record() -> ModelCalls:
        model = load_torch_model(case)
        recorder = new_recorder(partial(place_of, parts_of(model.own_module)))
        with during(Stage.EAGER):
            model.compute(model.inputs[run], recorder)
        return ModelCalls(recorder)

    return _calls.fetch((case, run), record)


def _model_and_values(case: Case, failure: Failure) -> tuple[onnx.ModelProto, Mapping[str, np.ndarray]]:
    def run() -> tuple[onnx.ModelProto, Mapping[str, np.ndarray]]:
        loaded = load(case)
        for witness in witnesses_for(failure):
            values = node_values(loaded.model, loaded.inputs_of(failure).feeds, witness)
            if all(output.name in values for output in loaded.model.graph.output):
                break
        return loaded.model, values

    return _graph.fetch((case, failure), run)
