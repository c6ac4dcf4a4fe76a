"""Values get a verdict only where they do not hang on a precision that TensorRT does not promise.

It reads float64 as float32, and its builder fuses layers, so that a tensor between two may never be rounded.
"""

from collections.abc import Iterable, Iterator

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from oracles.backends.tensorrt.evaluator import Evaluator, NoVerdict, Values
from oracles.backends.tensorrt.layers import RULES
from oracles.backends.tensorrt.layers.common import magnitude
from oracles.backends.tensorrt.network import Layer, Network, Tensor
from oracles.results.outputs import Feeds

NARROWED = "TensorRT narrows float64 to float32, which changes these values"
NO_FRACTION = "a quotient is too large to be rounded to a whole number"
FUSED = "the values depend on which layers TensorRT fuses"

# How far rounding between layers may move an output, as a share of the element and of the median element.
_TOLERANCE = {"float32": 1e-5, "float16": 1e-2, "bfloat16": 5e-2}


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


def _changes_data(model: onnx.ModelProto, feeds: Feeds) -> bool:
    """Whether an input or a constant is lost on the way in. The parser clamps infinite constants too."""
    with np.errstate(over="ignore"):
        return any(np.any(np.isinf(x) | (x.astype(np.float32) != x) & ~np.isnan(x)) for x in _doubles(model, feeds))


class _Narrowed(Evaluator):
    """Any float32 may stand for a float64, so none may round."""

    def fit(self, result: Values, tensor: Tensor, layer: Layer) -> Values:
        rounded = super().fit(result, tensor, layer)
        if tensor.dtype != "float32":
            return rounded
        return rounded.without((rounded.array != result.array) & ~np.isnan(rounded.array), NARROWED)


class _Fused(Evaluator):
    """Rounds as late as it can, and gives up where even that says nothing of the engine's precision."""

    def fit(self, result: Values, tensor: Tensor, layer: Layer) -> Values:
        # Beyond this float64 has no fraction either, so that both evaluations would agree on the same noise.
        if self._rounds_a_quotient(layer):
            result = result.without(magnitude(result.array) >= 2.0**53, NO_FRACTION)
        # The builder fuses a logarithm with the exponentials under it, and computes the pair in its own way.
        if (layer.kind, layer["op"]) == ("UNARY", "LOG") and self._takes_exponents(layer):
            assert layer.inputs[0] is not None
            argument, limits = self.elements(layer.inputs[0]).array, ml_dtypes.finfo(tensor.dtype)
            out_of_range = (argument < float(limits.tiny)) | np.isinf(argument)
            size = np.abs(result.array)
            cancels = (size != 0) & (size * _TOLERANCE[tensor.dtype] < float(limits.eps) / 2)
            result = result.without(out_of_range | cancels, FUSED)
        return super().fit(result, tensor, layer)

    def _rounds_a_quotient(self, layer: Layer) -> bool:
        if layer.kind == "UNARY" and layer["op"] in ("FLOOR", "CEIL", "ROUND"):
            maker = self.makers.get(layer.inputs[0]) if layer.inputs[0] else None
            return maker is not None and maker["op"] == "DIV"
        return layer["op"] == "FLOOR_DIV" and "float" in layer.outputs[0].dtype

    def _takes_exponents(self, layer: Layer) -> bool:
        source = layer.inputs[0]
        maker = self.makers.get(source) if source else None
        if maker is None:
            return False
        if maker.kind in ("REDUCE", "SHUFFLE"):
            return self._takes_exponents(maker)
        return maker.kind == "SOFTMAX" or (maker.kind, maker["op"]) == ("UNARY", "EXP")


def _close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    tolerance = _TOLERANCE.get(a.dtype.name)
    if tolerance is None:
        return np.asarray(a == b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    finite = np.abs(b[np.isfinite(b)])
    return np.isclose(a, b, tolerance, tolerance * np.median(finite) if finite.size else 0, equal_nan=True)


def _where_both_agree(stepwise: Values | NoVerdict, fused: Values | NoVerdict) -> Values | NoVerdict:
    if isinstance(stepwise, NoVerdict):
        return stepwise
    if isinstance(fused, NoVerdict):
        return fused
    if stepwise.array.shape != fused.array.shape:
        return NoVerdict(FUSED)
    # Where the parser makes several layers of one op, the caller's tolerance knows nothing of their roundings.
    values = fused.without(stepwise.unknown, stepwise.reason)
    return values.without(~_close(stepwise.array, values.array), FUSED)


def evaluate(network: Network, model: onnx.ModelProto, feeds: Feeds) -> list[Values | NoVerdict]:
    """The outputs' elements on which rounding after each layer and rounding only at the end agree."""
    if _changes_data(model, feeds):
        raise NoVerdict(NARROWED)
    stepwise = (_Narrowed if uses_float64(model, feeds) else Evaluator)(network, RULES, stepwise=True).outputs()
    return list(map(_where_both_agree, stepwise, _Fused(network, RULES).outputs()))
