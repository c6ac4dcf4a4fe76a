"""Faults of ONNX's own definitions, which show in a runtime that builds on them. Runs in a worker."""

from typing import Any

import onnx
import onnx.inliner

from oracles.backends.registry import REFERENCE
from oracles.backends.running import node_values
from oracles.blame.experiments import false_declarations
from oracles.cases import Case
from oracles.checks import spec
from oracles.onnx_graphs import graphs
from oracles.pipeline.backend_runs import is_right
from oracles.pipeline.loaded_case import load
from oracles.results.blame import ONNX, Blame, Machinery, NamedCause
from oracles.results.failures import Failure
from oracles.stages import Stage, during


def invalid_function_body(case: Case, failure: Failure, node_type: str) -> list[Blame]:
    """A runtime that has no kernel for a node runs the function by which ONNX defines it."""
    with during(Stage.CHECK):
        model = graphs.infer_afresh(load(case).model)
        opset = graphs.opset_of(model)
        if not onnx.defs.has(node_type, opset) or spec.check_nodes(model):
            return []
        schema: Any = onnx.defs.get_schema(node_type, opset)
        if not (schema.has_function or schema.has_context_dependent_function):
            return []
        _declare_the_weights(model.graph)
        expanded = onnx.inliner.inline_selected_functions(model, [("", node_type)], inline_schema_functions=True)
        flaws = spec.flaws_of_nodes(graphs.infer_afresh(expanded))
        flaw = next((flaw for flaw in flaws if flaw.node and flaw.node in failure.message), None)
    if flaw is None:
        return []
    reason = f"ONNX allows this {node_type}, and defines it by a function that is invalid for it: {flaw.message}."
    return [Blame(ONNX, (reason,), NamedCause(Machinery.FUNCTION_BODY, node_type))]


def _declare_the_weights(graph: onnx.GraphProto) -> None:
    """The inliner needs the type of each operand, and does not look at initializers."""
    for one in graphs.all_graphs(graph):
        one.value_info.extend(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims) for weight in one.initializer
        )


def wrong_inference(case: Case, failure: Failure) -> list[Blame]:
    """A runtime plans its memory by the shapes that ONNX infers."""
    loaded = load(case)
    model, inputs = loaded.model, loaded.inputs_of(failure)
    if not is_right(model, inputs, REFERENCE):
        return []
    with during(Stage.CHECK):
        graph = graphs.infer_afresh(model).graph
    false = dict(false_declarations(graph, node_values(model, inputs.feeds, REFERENCE)))
    for node in graph.node:
        if claim := next((false[name] for name in node.output if name in false), ""):
            reason = f"ONNX's own shape inference for {node.op_type} {claim}"
            return [Blame(ONNX, (reason,), NamedCause(Machinery.SHAPE_INFERENCE, node.op_type))]
    return []
