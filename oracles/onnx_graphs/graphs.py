"""Looking into ONNX graphs."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from oracles.backends.base import Backend, Failed, Feeds, Refused


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and whatever its subgraphs read, some of which may come from outside them."""
    inner = [graph for subgraph in subgraphs(node) for graph in all_graphs(subgraph)]
    names = [name for graph in inner for one in graph.node for name in one.input]
    return [*node.input, *names, *(value.name for graph in inner for value in graph.output)]


def real_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def dtype_of(value: onnx.ValueInfoProto) -> str | None:
    element = value.type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(element).name if element else None


def shape_of(value: onnx.ValueInfoProto) -> tuple[int | None, ...] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def infer_afresh(model: onnx.ModelProto) -> onnx.ModelProto:
    """With types that follow from the inputs and the nodes alone. A declared type is only a claim."""
    bare = onnx.ModelProto()
    bare.CopyFrom(onnx.inliner.inline_local_functions(model) if model.functions else model)
    for graph in all_graphs(bare.graph):
        graph.ClearField("value_info")
    for output in bare.graph.output:
        output.ClearField("type")
    try:
        return onnx.shape_inference.infer_shapes(bare)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return bare  # the checker reports it


def node_values(model: onnx.ModelProto, feeds: Feeds, backend: Backend) -> dict[str, np.ndarray]:
    """The top-level graph's tensors by name. Only the inputs and weights, if the backend cannot run the model."""
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | dict(feeds)
    inferred = infer_afresh(model)
    graph = inferred.graph
    sequences = {value.name for value in graph.value_info if value.type.WhichOneof("value") != "tensor_type"}
    names = [name for node in graph.node for name in node.output if name and name not in sequences]
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    try:
        outputs = backend.run(inferred, feeds).outputs
    except (Refused, Failed):
        return values
    return values | {name: out.values for name, out in zip(names, outputs, strict=False) if out.values is not None}


def single_nodes(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> Iterator[tuple[onnx.ModelProto, Feeds]]:
    """Each node as a model of its own, with the values that reach it. What was constant stays constant."""
    variable = variable_names(model)
    for node in model.graph.node:
        inputs = list(dict.fromkeys(filter(None, node.input)))
        outputs = list(filter(None, node.output))
        if not inputs or any(subgraphs(node)) or any(name not in values for name in inputs + outputs):
            continue
        feeds = {name: values[name] for name in inputs if name in variable}
        graph = helper.make_graph(
            [node],
            "node",
            [describe(name, array) for name, array in feeds.items()],
            [describe(name, values[name]) for name in outputs],
            [numpy_helper.from_array(values[name], name) for name in inputs if name not in feeds],
        )
        yield helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)), feeds


def describe(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def variable_names(model: onnx.ModelProto) -> set[str]:
    variable = {value.name for value in real_inputs(model)}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and variable.intersection(names_read(node)):
            variable.update(node.output)
    return variable
