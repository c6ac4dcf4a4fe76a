"""Makes models out of parts of a model."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
from onnx import helper

from generators.program.dtypes import DTYPES
from oracles.onnx_graphs import graphs, weights
from oracles.results.outputs import Feeds

_STANDARD_DOMAINS = {"", "ai.onnx"}


class Cutter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._makers = {name: position for position, node in enumerate(model.graph.node) for name in node.output}

    def piece(
        self, positions: Collection[int], values: Mapping[str, np.ndarray]
    ) -> tuple[onnx.ModelProto, Feeds] | None:
        """These nodes, with the values that reach them; None if one of those is unknown.

        What was constant stays constant. Only what none of them reads is an output: showing more would stop a fusion.
        """
        nodes = self._nodes(positions)
        made = [name for node in nodes for name in node.output if name]
        names = (name for node in nodes for name in graphs.names_read(node))
        read = list(dict.fromkeys(name for name in names if name and (name in values or name in self._makers)))
        given, ends = [name for name in read if name not in made], [name for name in made if name not in read]
        direct = [name for node in nodes for name in node.input if name and name not in made]
        if any(name not in values for name in (*direct, *given, *ends)):
            return None
        feeds = {name: values[name] for name in given if name in self._variable}
        graph = helper.make_graph(
            nodes,
            "piece",
            [_describe(name, array) for name, array in feeds.items()],
            [_describe(name, values[name]) for name in ends],
            [weights.to_tensor(values[name], name) for name in given if name not in feeds],
        )
        return self._as_model(graph), feeds

    def is_variable(self, name: str) -> bool:
        """Whether a piece is fed this value, and does not hold it as a constant."""
        return name in self._variable

    def leading_to(self, outputs: Sequence[str], inputs: Sequence[str]) -> onnx.ModelProto:
        """All that these outputs depend on, with the types that the model declares."""
        needed, waiting = set(), list(outputs)
        while waiting:
            if (name := waiting.pop()) and name not in needed:
                needed.add(name)
                if name in self._makers:
                    waiting += graphs.names_read(self._model.graph.node[self._makers[name]])
        types = self._declared
        graph = helper.make_graph(
            self._nodes({self._makers[name] for name in needed if name in self._makers}),
            self._model.graph.name,
            [types[name] for name in inputs if name in types],
            [types[name] for name in outputs],
            [self._weights[name] for name in sorted(needed) if name in self._weights],
            value_info=[types[name] for name in sorted(needed.difference(inputs, outputs)) if name in types],
        )
        return self._as_model(graph)

    def _nodes(self, positions: Collection[int]) -> list[onnx.NodeProto]:
        return [self._model.graph.node[position] for position in sorted(positions)]

    def _as_model(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        model = self._model
        domains = {node.domain for one in graphs.all_graphs(graph) for node in one.node} | _STANDARD_DOMAINS
        functions = list(model.functions) if domains != _STANDARD_DOMAINS else []
        opsets = [entry for entry in model.opset_import if entry.domain in domains or functions]
        version = max(model.ir_version, 4)  # before that, every weight had to be an input too
        return helper.make_model(graph, opset_imports=opsets, ir_version=version, functions=functions)

    @cached_property
    def _declared(self) -> dict[str, onnx.ValueInfoProto]:
        graph = self._model.graph
        return {value.name: value for value in (*graph.value_info, *graph.input, *graph.output)}

    @cached_property
    def _weights(self) -> dict[str, onnx.TensorProto]:
        return {tensor.name: tensor for tensor in self._model.graph.initializer}

    @cached_property
    def _variable(self) -> set[str]:
        """The values that depend on the contents of the inputs."""
        variable = {value.name for value in graphs.real_inputs(self._model)}
        for node in self._model.graph.node:
            if node.op_type not in ("Shape", "Size") and variable.intersection(graphs.names_read(node)):
                variable.update(node.output)
        return variable


def single_nodes(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> Iterator[tuple[onnx.ModelProto, Feeds]]:
    """Each node that has inputs and no subgraph, as a model of its own."""
    cutter = Cutter(model)
    for position, node in enumerate(model.graph.node):
        if any(node.input) and not any(graphs.subgraphs(node)) and (piece := cutter.piece([position], values)):
            yield piece


def nodes_as_model(
    nodes: Sequence[onnx.NodeProto],
    opsets: Sequence[onnx.OperatorSetIdProto],
    given: Mapping[str, np.ndarray],
    outputs: Sequence[str],
) -> tuple[onnx.ModelProto, Feeds]:
    """For nodes whose results are not known yet, so the outputs have no types.

    Only the first operand is fed. The others are constants, which is what compilers need of axes, shapes and weights.
    """
    first = [name for name in given if given[name].dtype.name in DTYPES][:1]
    feeds = {name: np.array(given[name], order="C") for name in first}
    graph = helper.make_graph(
        nodes,
        "piece",
        [_describe(name, array) for name, array in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [weights.to_tensor(array, name) for name, array in given.items() if name not in feeds],
    )
    version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)
    return helper.make_model(graph, opset_imports=opsets, ir_version=version), feeds


def with_inputs(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A copy in which these values are given from outside, and no longer computed or stored."""
    result = copy.deepcopy(model)
    graph = result.graph
    for node in graph.node:
        node.output[:] = [f"{name} (unused)" if name in values else name for name in node.output]
    kept = [tensor for tensor in graph.initializer if tensor.name not in values]
    inputs = [value for value in graph.input if value.name not in values]
    for field in ("initializer", "input", "value_info"):
        graph.ClearField(field)
    graph.initializer.extend(kept)
    graph.input.extend([*inputs, *(_describe(name, array) for name, array in values.items())])
    for output in graph.output:
        output.ClearField("type")  # with other values, it may have another shape
    return result


def subgraph_as_model(
    model: onnx.ModelProto, body: onnx.GraphProto, values: Mapping[str, np.ndarray]
) -> tuple[onnx.ModelProto, Feeds]:
    """A branch or a loop's body. Its own inputs and what it reads from outside are fed from `values`."""
    read = [name for node in body.node for name in graphs.names_read(node)]
    own = {name for node in body.node for name in node.output} | {tensor.name for tensor in body.initializer}
    names = dict.fromkeys([*(value.name for value in (*body.input, *body.output)), *read])
    feeds = {name: values[name] for name in names if name in values and name not in own}
    inputs = [_describe(name, array) for name, array in feeds.items()]
    graph = helper.make_graph(body.node, "body", inputs, body.output, body.initializer)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)), feeds


def _describe(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
