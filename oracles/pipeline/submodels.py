"""Cuts pieces out of a user's model, with the real values that reach them. Runs in a worker."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from generators.eager.model_calls import ModelCalls, new_recorder
from generators.program.model import Program
from generators.program.values import from_array
from oracles.backends.registry import WITNESSES
from oracles.cases import Case, OnnxFile
from oracles.onnx_graphs import graphs
from oracles.pipeline.loading import ScriptTrial, open_trial
from oracles.remote import EAGER, enter
from oracles.results.failures import Failure
from oracles.subjects.script import describe_line


def count_calls(case: Case, run: int) -> int:
    return len(_recording(case, run).steps)


def torch_piece(case: Case, run: int, end: int, length: int) -> tuple[Program, str]:
    """A few calls of a script's model, and the line that the last is on."""
    recording = _recording(case, run)
    step = recording.steps[end]
    return recording.window(end, length), describe_line(step.file, step.line)


@lru_cache(maxsize=1)
def _recording(case: Case, run: int) -> ModelCalls:
    trial, recorder = open_trial(case, quick=True), new_recorder()
    assert isinstance(trial, ScriptTrial)
    enter(EAGER)
    trial.compute(trial.input_sets[run], recorder)
    return ModelCalls(recorder)


def cuttable_nodes(case: Case, failure: Failure) -> list[int]:
    """The positions of the nodes that compute something."""
    model, _ = _graph(case, failure)
    return [i for i, node in enumerate(model.graph.node) if node.op_type != "Constant"]


def onnx_piece(case: Case, failure: Failure, kept: Collection[int]) -> Case | None:
    """These nodes as a model. Only what none of them reads is an output: showing more would stop a fusion."""
    model, values = _graph(case, failure)
    nodes = [model.graph.node[i] for i in sorted(kept)]
    made = [name for node in nodes for name in node.output if name]
    outer = set(values) | {name for node in model.graph.node for name in node.output}
    read = list(dict.fromkeys(name for node in nodes for name in graphs.names_read(node) if name and name in outer))
    given, ends = [name for name in read if name not in made], [name for name in made if name not in read]
    if any(name not in values for name in (*given, *ends)):
        return None
    variable = graphs.variable_names(model)
    feeds = {name: values[name] for name in given if name in variable}
    graph = helper.make_graph(
        nodes,
        "piece",
        [graphs.describe(name, array) for name, array in feeds.items()],
        [graphs.describe(name, values[name]) for name in ends],
        [numpy_helper.from_array(values[name], name) for name in given if name not in feeds],
    )
    piece = helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4), functions=model.functions
    )
    tensors = tuple((name, from_array(array)) for name, array in feeds.items())
    subject = OnnxFile(case.name, piece.SerializeToString(), tensors, tuple(node.op_type for node in nodes))
    return Case(subject, "", graphs.opset_of(model))


@lru_cache(maxsize=1)
def _graph(case: Case, failure: Failure) -> tuple[onnx.ModelProto, Mapping[str, np.ndarray]]:
    trial = open_trial(case, quick=True)
    run = next(run for run in trial.runs if run.index == failure.run)
    # The fast witness, unless it is the one that is wrong, or rejects the model.
    for witness in WITNESSES[failure.backend == WITNESSES[0].name and not failure.optimized :]:
        enter(witness.name)
        values = graphs.node_values(trial.model, run.feeds, witness)
        if all(output.name in values for output in trial.model.graph.output):
            break
    return trial.model, values
