"""A small ONNX model as a program, so that the shrinker can work on it."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from generators.onnx_ops.schemas import Schema, schema_of
from generators.program.dtypes import DTYPES
from generators.program.program import ONNX_NODE, Arg, Call, Leaf, Program, Ref
from generators.program.values import from_array

_MOST_NUMBERS = 10  # in a constant that is written as an argument


def read_program(model: onnx.ModelProto, opset: int, feeds: Mapping[str, np.ndarray]) -> Program | None:
    """None if it has subgraphs, other domains, or dtypes or attributes that a program cannot hold."""
    graph = model.graph
    fixed = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    calls = []
    for node in graph.node:
        attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            fixed[node.output[0]] = numpy_helper.to_array(attributes["value"])
            continue
        schema = None if node.domain else schema_of(node.op_type, opset)
        keywords = {key: _plain(value) for key, value in attributes.items()}
        if schema is None or None in keywords.values() or not all(node.output):
            return None
        calls.append(_call(node, schema, keywords, fixed))
    if any(array.dtype.name not in DTYPES for array in (*fixed.values(), *feeds.values())):
        return None
    leaves = [Leaf(name, from_array(array)) for name, array in feeds.items()]
    leaves += [Leaf(name, from_array(array), "constant") for name, array in fixed.items()]
    return Program(tuple(leaves), tuple(calls), tuple(output.name for output in graph.output)).tidy()


def _call(node: onnx.NodeProto, schema: Schema, keywords: dict[str, Arg], fixed: Mapping[str, np.ndarray]) -> Call:
    operands = []
    for position, name in enumerate(node.input):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        # Axes and sizes are numbers, which the passes for tensors then leave alone.
        holds_sizes = position > 0 and formal.dtypes == ("int64",) and not formal.is_variadic
        if holds_sizes and name in fixed and fixed[name].ndim < 2 and fixed[name].size <= _MOST_NUMBERS:
            keywords[formal.name] = _plain(fixed[name].tolist())
        elif name and formal.is_optional:
            keywords[formal.name] = Ref(name)
        elif name:
            operands.append(Ref(name))
    return Call(node.op_type, ONNX_NODE, tuple(operands), tuple(keywords.items()), tuple(node.output))


def _plain(value: object) -> Arg:
    """None for a tensor or a graph."""
    if isinstance(value, list):
        items = tuple(map(_plain, value))
        return None if None in items else items
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | float) else None
