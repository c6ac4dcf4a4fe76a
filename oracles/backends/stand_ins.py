"""Values for the tensors inside a model, to stand in for nodes that are left out. They need not be right."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import onnx

from oracles.backends.base import Failed, Refused
from oracles.backends.registry import WITNESSES
from oracles.backends.running import node_values, run_on
from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.cutting import nodes_as_model
from oracles.results.outputs import Feeds

Values = dict[str, np.ndarray]


def stand_in_values(model: onnx.ModelProto, feeds: Feeds) -> Values:
    """What a witness computes. For a node that none runs, such as a plugin's, ones of the shape that is declared."""
    for witness in WITNESSES:
        values = node_values(model, feeds, witness)
        if all(output.name in values for output in model.graph.output):
            return values
    declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
    sizes = {
        dim.dim_param: size
        for value in graphs.real_inputs(model)
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=False)
        if dim.dim_param
    }
    for node in model.graph.node:
        ones = ((name, _ones(declared[name], sizes)) for name in node.output if name in declared)
        values |= _computed(model, node, values) or {name: array for name, array in ones if array is not None}
    return values


def _computed(model: onnx.ModelProto, node: onnx.NodeProto, values: Values) -> Values:
    if any(name and name not in values for name in node.input):
        return {}
    given = {name: values[name] for name in graphs.names_read(node) if name in values}
    names = [name for name in node.output if name]
    piece, feeds = nodes_as_model([node], model.opset_import, given, names)
    piece.functions.extend(model.functions)
    for witness in WITNESSES if "Sequence" not in node.op_type else ():
        with suppress(Refused, Failed):
            outputs = run_on(witness, piece, feeds).outputs
            return {name: one.values for name, one in zip(names, outputs, strict=False) if one.values is not None}
    return {}


def _ones(value: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> np.ndarray | None:
    dtype, dims = graphs.dtype_of(value), value.type.tensor_type.shape.dim
    shape = [dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param, -1) for dim in dims]
    is_known = dtype and graphs.shape_of(value) is not None and min(shape, default=0) >= 0
    return np.ones(shape, dtype) if is_known else None
