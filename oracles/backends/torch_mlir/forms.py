"""Other valid forms of a model, to learn whether torch-mlir lacks an op or trips over one form of it."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx.version_converter
from onnx import helper, numpy_helper

from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.reference import Reference
from oracles.backends.running import node_values
from oracles.onnx_graphs.cutting import single_nodes
from oracles.results.outputs import Feeds

_RECENT_OPSET = 21  # most ops took their present form by then


def other_forms(model: onnx.ModelProto, feeds: Feeds, op: str) -> Iterator[tuple[str, list[onnx.ModelProto]]]:
    """How each form differs, and the models that make it up. Each keeps the changes of those before it."""
    values = node_values(model, feeds, Reference()) | node_values(model, feeds, OnnxRuntime())
    declared = _with_shapes(model, values)
    yield "with every shape declared", [declared]
    if newer := _at_recent_opset(declared):
        yield "at a newer opset", [newer]
    nodes = [_frozen(*lone) for lone in single_nodes(model, values) if lone[0].graph.node[0].op_type == op]
    if nodes:
        yield "alone with constant operands", [_at_recent_opset(node) or node for node in nodes]


def _at_recent_opset(model: onnx.ModelProto) -> onnx.ModelProto | None:
    if any(entry.domain in ("", "ai.onnx") and entry.version >= _RECENT_OPSET for entry in model.opset_import):
        return None
    try:
        return onnx.version_converter.convert_version(model, _RECENT_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return None


def _with_shapes(model: onnx.ModelProto, values: dict[str, np.ndarray]) -> onnx.ModelProto:
    copy = onnx.load_from_string(model.SerializeToString())
    graph = copy.graph
    graph.ClearField("value_info")
    graph.value_info.extend(
        onnx.ValueInfoProto(name=out) for node in graph.node for out in node.output if out in values
    )
    for value in (*graph.input, *graph.value_info, *graph.output):
        if (array := values.get(value.name)) is not None:
            value.type.CopyFrom(
                helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            )
    return copy


def _frozen(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """With only the first input left variable."""
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(feeds[value.name], value.name) for value in graph.input[1:])
    del graph.input[1:]
    return model
