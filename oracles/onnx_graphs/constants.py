"""What a graph's constants have lost on their way into it."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from oracles.onnx_graphs.graphs import all_graphs, attributes_of

_LAST_BITS = 0xFF  # of a float32's mantissa; in a number that was not rounded to fit, they are nearly always clear


def casts_a_rounded_constant(model: onnx.ModelProto) -> bool:
    """Whether a number is rounded to float32 first, and only then cast to the dtype in which it is used."""
    graphs = list(all_graphs(model.graph))
    cast = {node.input[0] for graph in graphs for node in graph.node if node.op_type in ("Cast", "CastLike")}
    return any(name in cast and _is_rounded(value) for graph in graphs for name, value in _constants(graph))


def _constants(graph: onnx.GraphProto) -> Iterator[tuple[str, np.ndarray]]:
    for tensor in graph.initializer:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            yield tensor.name, numpy_helper.to_array(tensor)
    for node in graph.node:
        for name, value in attributes_of(node).items() if node.op_type == "Constant" else ():
            if name == "value":
                yield node.output[0], numpy_helper.to_array(value)
            elif name in ("value_float", "value_floats"):
                yield node.output[0], np.array(value, np.float32)


def _is_rounded(value: np.ndarray) -> bool:
    return value.dtype == np.float32 and bool((value.ravel().view(np.uint32) & _LAST_BITS).any())
