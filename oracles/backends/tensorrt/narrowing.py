"""TensorRT reads float64 as float32. Values get a verdict only where that changes none of them."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from oracles.backends.base import Feeds

NOTE = "TensorRT narrows float64 to float32, which changes these values"


def _nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g.node)


def _attributes(model: onnx.ModelProto) -> list[onnx.AttributeProto]:
    top = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return [attribute for node in _nodes(top) for attribute in node.attribute]


def _doubles(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
    tensors = [*model.graph.initializer]
    for attribute in _attributes(model):
        tensors += [attribute.t, *attribute.g.initializer]
    constants = [numpy_helper.to_array(tensor) for tensor in tensors if tensor.data_type == onnx.TensorProto.DOUBLE]
    return [*constants, *(feed for feed in feeds.values() if feed.dtype == np.float64)]


def uses_float64(model: onnx.ModelProto, feeds: Feeds) -> bool:
    casts = (each.i for each in _attributes(model) if each.name in ("to", "dtype"))
    return onnx.TensorProto.DOUBLE in casts or bool(_doubles(model, feeds))


def changes_data(model: onnx.ModelProto, feeds: Feeds) -> bool:
    """Whether an input or a constant is lost on the way in. The parser clamps infinite constants too."""
    with np.errstate(over="ignore"):
        return any(np.any(np.isinf(x) | (x.astype(np.float32) != x) & ~np.isnan(x)) for x in _doubles(model, feeds))
