"""Looking into ONNX graphs."""

from collections.abc import Iterator
from typing import Any

import onnx
import onnx.inliner
from onnx import helper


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


def without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporters leave stack traces in a model, with the paths of the machine that made it."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    parts: list[object] = [bare, *bare.functions, *(node for function in bare.functions for node in function.node)]
    for graph in all_graphs(bare.graph):
        parts += [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        for name in ("doc_string", "metadata_props"):
            part.ClearField(name)  # type: ignore[attr-defined]
    return bare
