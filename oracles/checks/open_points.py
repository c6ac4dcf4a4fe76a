"""What ONNX leaves open, judged on the values that actually reach each node."""

from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from generators.program.dtypes import INTEGERS, integer_range
from generators.program.values import is_float
from oracles.onnx_graphs.graphs import attributes_of, opset_of

Attributes = Mapping[str, Any]
Rule = Callable[[list[np.ndarray | None], Attributes], object]

_CROSSED_BOUNDS = "before opset 13, ONNX does not say which bound wins when they cross"
_OPSET = "opset of the model"  # given to the rules among the attributes
_rules: dict[str, list[tuple[str, Rule]]] = {}


def open_point(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> tuple[str, str] | None:
    """The type of the first node whose result ONNX does not fix, and the reason."""
    for node in model.graph.node:
        if node.op_type not in _rules or any(name and name not in values for name in node.input):
            continue
        attributes = attributes_of(node)
        attributes[_OPSET] = opset_of(model)
        for reason, rule in _rules[node.op_type]:
            with np.errstate(all="ignore"):
                if rule([values.get(name) for name in node.input], attributes):
                    return node.op_type, reason
    return None


def open_attributes(model: onnx.ModelProto) -> str:
    for node in model.graph.node:
        attributes = attributes_of(node)
        if node.op_type == "Clip" and _bounds_cross([None], attributes | {_OPSET: 6}):
            return _CROSSED_BOUNDS
        if np.greater_equal(attributes.get("output_padding", 0), attributes.get("strides", 1)).any():
            return "ONNX wants output_padding below the 'stride/dilation', and does not say whether one is enough"
    return ""


def window_beyond_the_input(model: onnx.ModelProto) -> str:
    """A reason for any kind of difference, since it changes a shape."""
    rounds_up = any(one.name == "ceil_mode" and one.i for node in model.graph.node for one in node.attribute)
    reason = (
        "before opset 22, ONNX's formula keeps a pooling window that starts in the padding, and its runtimes differ"
    )
    return reason if rounds_up and opset_of(model) < 22 else ""


def narrow_attribute(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> tuple[str, str] | None:
    """The first node that computes in float64 with an attribute that holds it to the precision of float32."""
    for node in model.graph.node:
        if node.domain or not any(name in values and values[name].dtype == np.float64 for name in node.input):
            continue
        declared = onnx.defs.get_schema(node.op_type, opset_of(model)).attributes
        attributes = {name: one.default_value for name, one in declared.items()} | {a.name: a for a in node.attribute}
        if "stash_type" in attributes and attributes["stash_type"].i == onnx.TensorProto.FLOAT:
            return node.op_type, "its stash_type lets the node compute in float32"
        # A number that float16 holds too is short, and was not rounded.
        if any(one.type == one.FLOAT and np.float16(one.f).item() != one.f for one in attributes.values()):
            return node.op_type, "ONNX holds an attribute in float32, also for a float64 tensor"
    return None


def reordering_overflows(values: Mapping[str, np.ndarray]) -> tuple[str, str] | None:
    """For a result that is wrong only with an optimizer on."""
    for array in values.values():
        if is_float(array) and not (np.abs(_wide(array)) < float(ml_dtypes.finfo(array.dtype).max) ** 0.5).all():
            return "", "an optimizer may reorder arithmetic, and with values this large or infinite the order matters"
    return None


def _leaves_open(reason: str, node_types: str) -> Callable[[Callable[..., object]], Rule]:
    def register(rule: Rule) -> Rule:
        for node_type in node_types.split():
            _rules.setdefault(node_type, []).append((reason, rule))
        return rule

    return register


def _wide(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64)


@_leaves_open(
    "ONNX does not say where NaN falls in an order",
    "ArgMax ArgMin Clip GlobalMaxPool HardSigmoid HardSwish Hardmax Max MaxPool Min ReduceMax ReduceMin Relu Shrink "
    "Sign ThresholdedRelu TopK",
)
def _orders_nan(inputs: list[Any], attributes: Attributes) -> bool:
    return any(array is not None and is_float(array) and np.isnan(_wide(array)).any() for array in inputs)


@_leaves_open("ONNX does not say where NaN falls in an order", "ScatterElements ScatterND")
def _scatters_nan_in_order(inputs: list[Any], attributes: Attributes) -> object:
    return attributes.get("reduction") in (b"max", b"min") and _orders_nan(inputs, attributes)


@_leaves_open("ONNX does not define the mean of no elements", "ReduceMean GlobalAveragePool")
def _averages_nothing(inputs: list[Any], attributes: Attributes) -> bool:
    return bool(inputs[0].size == 0)


@_leaves_open("ONNX does not say whether an integer reduction wraps or saturates", "ReduceSum ReduceL1 ReduceMean")
def _sum_overflows(inputs: list[Any], attributes: Attributes) -> bool:
    return _too_large(inputs[0], np.abs(_wide(inputs[0])).sum())


@_leaves_open("ONNX does not say whether an integer reduction wraps or saturates", "ReduceProd")
def _product_overflows(inputs: list[Any], attributes: Attributes) -> bool:
    return _too_large(inputs[0], np.abs(_wide(inputs[0])).clip(min=1).prod())


@_leaves_open("ONNX defines the op by a formula that overflows here", "ReduceLogSumExp")
def _exponential_overflows(inputs: list[Any], attributes: Attributes) -> object:
    return (
        is_float(inputs[0]) and (np.abs(_wide(inputs[0])) > np.log(float(ml_dtypes.finfo(inputs[0].dtype).max))).any()
    )


@_leaves_open("a missing bound is the largest finite number in ONNX's text, and infinity in its reference", "Clip")
def _clips_infinity(inputs: list[Any], attributes: Attributes) -> object:
    bounds = len({"min", "max"} & set(attributes)) + sum(array is not None for array in inputs[1:])
    return bounds < 2 and any(np.isinf(_wide(array)).any() for array in inputs if array is not None)


@_leaves_open("ONNX does not define powers of infinity, on which pow and sqrt differ", "Pow")
def _raises_infinity(inputs: list[Any], attributes: Attributes) -> object:
    return np.isneginf(_wide(inputs[0])).any()


@_leaves_open("ONNX does not define roots of negative zero, on which pow and sqrt differ", "Pow")
def _takes_a_root_of_negative_zero(inputs: list[Any], attributes: Attributes) -> object:
    base, exponent = map(_wide, inputs)
    return ((base == 0) & np.signbit(base) & (exponent % 1 != 0)).any()


@_leaves_open("ONNX defines the op by a formula that divides infinity by itself here", "Softmax LogSoftmax")
def _normalizes_infinity(inputs: list[Any], attributes: Attributes) -> object:
    return np.isposinf(_wide(inputs[0])).any()


@_leaves_open("ONNX does not say how an interpolated integer is rounded", "Resize Upsample")
def _interpolates_integers(inputs: list[Any], attributes: Attributes) -> object:
    return not is_float(inputs[0]) and attributes.get("mode", b"nearest") != b"nearest"


@_leaves_open("ONNX does not say how inf and NaN pass through a recurrent layer's gates", "LSTM GRU RNN")
def _gates_non_finite(inputs: list[Any], attributes: Attributes) -> object:
    return not all(np.isfinite(_wide(array)).all() for array in inputs if array is not None)


@_leaves_open("ONNX's formula multiplies inf or NaN by a beta of zero, and its reference skips the term", "Gemm")
def _ignores_non_finite(inputs: list[Any], attributes: Attributes) -> object:
    addend = (*inputs, None)[2]
    return attributes.get("beta") == 0 and addend is not None and not np.isfinite(_wide(addend)).all()


@_leaves_open("before opset 11, ONNX does not say which pixel is the nearest", "Resize Upsample")
def _nearest_without_a_rule(inputs: list[Any], attributes: Attributes) -> object:
    if attributes[_OPSET] >= 11 or attributes.get("mode", b"nearest") != b"nearest":
        return False
    return (np.array(attributes.get("scales", inputs[-1])) % 1).any()


@_leaves_open("ONNX's text and its reference differ on whether zero is multiplied by the slope", "PRelu")
def _slopes_zero_infinitely(inputs: list[Any], attributes: Attributes) -> object:
    return (_wide(inputs[0]) == 0).any() and not np.isfinite(_wide(inputs[1])).all()


@_leaves_open(_CROSSED_BOUNDS, "Clip")
def _bounds_cross(inputs: list[Any], attributes: Attributes) -> object:
    low, high = (*inputs[1:], None, None)[:2]
    low, high = attributes.get("min", low), attributes.get("max", high)
    return attributes[_OPSET] < 13 and low is not None and high is not None and np.any(low > high)


def _too_large(array: np.ndarray, bound: float) -> bool:
    return array.dtype.name in INTEGERS and array.size > 1 and bound >= integer_range(array.dtype.name)[1]


@_leaves_open("a source coordinate lies on the border between two pixels, so rounding picks one", "Resize Upsample")
def _nearest_on_a_border(inputs: list[Any], attributes: Attributes) -> bool:
    if attributes.get("mode", b"nearest") != b"nearest":
        return False
    before, given = np.array(inputs[0].shape), [array for array in inputs[1:] if array is not None and array.size]
    factors = np.array(given[-1] if given else attributes["scales"])
    if factors.shape != before.shape:
        return False
    scales = factors / before if factors.dtype.kind == "i" else factors.astype(np.float64)
    centred = attributes.get("coordinate_transformation_mode", b"asymmetric") != b"asymmetric"
    for length, scale in zip(before, scales, strict=True):
        if length and scale > 0 and np.log2(scale) % 1:  # a power of two divides exactly
            source = (np.arange(1 - centred, round(length * scale)) + 0.5 * centred) / scale
            if (np.abs(source - source.round()) < 1e-5).any():
                return True
    return False
