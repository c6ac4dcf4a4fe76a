"""What ONNX leaves open. Each rule sees one node with its values, and gives the open elements of its outputs."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np
import onnx

from generators.program.program import Tensor
from generators.program.values import is_float
from oracles.checks.seen_node import SeenNode
from oracles.onnx_graphs.graphs import all_graphs, attributes_of, opset_of

Mask = np.ndarray | np.bool_ | bool  # broadcasts to the node's outputs


class Scope(Enum):
    """When a rule excuses a difference."""

    ALWAYS = auto()
    # Unless the export has made the NaN itself, where PyTorch meets none: that is a wrong result like any other.
    GIVEN_NAN = auto()
    # ONNX Runtime and onnx.reference agree on it on purpose, so they and an export that leans on them are held to it.
    OTHER_BACKENDS = auto()
    # PyTorch leaves it open too. An export of a defined torch model must not run into it.
    WITHOUT_TORCH = auto()
    FLOAT32_ROUNDING = auto()  # only a difference of that size
    # A runtime documents the limit. That is no news to its maintainers, and still spoils a model that somebody ships.
    DRAWN_PROGRAMS = auto()
    SHADERS = auto()  # what their language leaves to the driver


@dataclass(frozen=True)
class Rule:
    reason: str
    open_elements: Callable[[SeenNode], Mask]
    scope: Scope
    may_raise: bool  # whether a runtime may answer with an error
    is_bounded: bool  # whether an open element stays within the range of its tensor


RULES: dict[str, list[Rule]] = {}
_CROSSED_BOUNDS = "before opset 13, ONNX does not say which bound wins when they cross"
_NAN_IN_AN_ORDER = "ONNX does not say where NaN falls in an order"
_WRAPS = "ONNX does not say whether an integer reduction wraps or saturates"
_ON_A_BORDER = "a source coordinate lies on the border between two pixels, so rounding picks one"
_LARGEST_GATED_STATE = 100
_POOLS = ("MaxPool", "AveragePool", "LpPool")

F = TypeVar("F", bound=Callable[[SeenNode], Mask])


def _leaves_open(
    reason: str, node_types: str, scope: Scope = Scope.ALWAYS, may_raise: bool = False, is_bounded: bool = False
) -> Callable[[F], F]:
    def register(function: F) -> F:
        for node_type in node_types.split():
            RULES.setdefault(node_type, []).append(Rule(reason, function, scope, may_raise, is_bounded))
        return function

    return register


def rules_for(node: onnx.NodeProto, scopes: Collection[Scope]) -> list[Rule]:
    rules = [] if node.domain not in ("", "ai.onnx") else [*RULES.get(node.op_type, ()), *RULES["*"]]
    return [rule for rule in rules if rule.scope in scopes]


def open_attributes(model: onnx.ModelProto, node_type: str) -> str:
    """Why a runtime may reject a node when it loads the model. `node_type` is the one that it names, if any."""
    for node in (node for graph in all_graphs(model.graph) for node in graph.node if node_type in ("", node.op_type)):
        attributes = attributes_of(node)
        if node.op_type == "Clip" and attributes.get("min", -np.inf) > attributes.get("max", np.inf):
            return _CROSSED_BOUNDS
        if np.greater_equal(attributes.get("output_padding", 0), attributes.get("strides", 1)).any():
            return "ONNX wants output_padding below the 'stride/dilation', and does not say whether one is enough"
    return ""


def rounds_a_pool_up(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    pools = [node for node in model.graph.node if node.op_type in _POOLS and attributes_of(node).get("ceil_mode")]
    explicit = [node for node in pools if attributes_of(node).get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")]
    return explicit if opset_of(model) < 22 else []


def first_window_in_the_padding(pools: Iterable[onnx.NodeProto], values: Mapping[str, np.ndarray | Tensor]) -> str:
    reasons = (window_in_the_padding(pool, values[pool.input[0]].shape) for pool in pools if pool.input[0] in values)
    return next(filter(None, reasons), "")


def window_in_the_padding(pool: onnx.NodeProto, shape: Sequence[int]) -> str:
    """A reason for another shape or an error, given one of `rounds_a_pool_up` and the shape of its input."""
    attributes, lengths = attributes_of(pool), np.array(shape[2:])
    before, after = np.reshape(attributes.get("pads", [0] * 2 * len(lengths)), (2, -1))
    strides, dilations = np.array(attributes.get("strides", 1)), np.array(attributes.get("dilations", 1))
    span = dilations * (np.array(attributes["kernel_shape"]) - 1) + 1
    last_start = np.ceil((lengths + before + after - span) / strides) * strides
    if (last_start < lengths + before).all():
        return ""
    return "before opset 22, ONNX's formula keeps a pooling window that starts in the padding, and its runtimes differ"


def _wide(array: np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float64)


def _any_of(masks: Iterable[np.ndarray]) -> Mask:
    return functools.reduce(np.logical_or, masks, np.asarray(False))


# NaN in an order


@_leaves_open(_NAN_IN_AN_ORDER, "Max Min", Scope.OTHER_BACKENDS)
@_leaves_open(_NAN_IN_AN_ORDER, "Clip HardSigmoid HardSwish Relu Sign", Scope.GIVEN_NAN)
def _compares_nan(node: SeenNode) -> Mask:
    return _any_of(np.isnan(_wide(array)) for array in node.given)


@_leaves_open(_NAN_IN_AN_ORDER, "ArgMax ArgMin GlobalMaxPool ReduceMax ReduceMin", Scope.GIVEN_NAN)
def _reduces_nan(node: SeenNode) -> Mask:
    return np.isnan(node.x).any() and node.reduced(np.isnan(node.x))


@_leaves_open(_NAN_IN_AN_ORDER, "Hardmax TopK", Scope.GIVEN_NAN)
def _ranks_nan(node: SeenNode) -> Mask:
    return node.rows(np.isnan(node.x))


@_leaves_open(_NAN_IN_AN_ORDER, "MaxPool MaxRoiPool", Scope.GIVEN_NAN)
def _pools_nan(node: SeenNode) -> Mask:
    if not np.isnan(node.x).any():
        return False
    pooled = node.run_on(np.isnan(node.x).astype(np.float32))
    return True if pooled is None else pooled > 0


@_leaves_open(_NAN_IN_AN_ORDER, "ScatterElements ScatterND", Scope.GIVEN_NAN)
def _scatters_nan_in_order(node: SeenNode) -> Mask:
    if node.attributes.get("reduction") not in (b"max", b"min"):
        return False
    return np.isnan(node.x) | (node.scattered(np.isnan(_wide(node.inputs[2]))) > 0)


# Reductions


@_leaves_open("ONNX does not define the mean of no elements", "ReduceMean GlobalAveragePool")
def _averages_nothing(node: SeenNode) -> Mask:
    return node.x.size == 0


@_leaves_open("ONNX does not say if an average counts what lies beyond the pads", "AveragePool", Scope.WITHOUT_TORCH)
def _averages_beyond_the_padding(node: SeenNode) -> Mask:
    attributes, lengths = node.attributes, np.array(node.x.shape[2:])
    if not attributes.get("ceil_mode") or not attributes.get("count_include_pad"):
        return False
    padded = lengths + np.reshape(attributes.get("pads", [0] * 2 * len(lengths)), (2, -1)).sum(0)
    span = np.array(attributes.get("dilations", 1)) * (np.array(attributes["kernel_shape"]) - 1) + 1
    ends = np.moveaxis(np.indices(node.shape[2:]), 0, -1) * np.array(attributes.get("strides", 1)) + span
    return np.asarray((ends > padded).any(-1))


@_leaves_open(_WRAPS, "ReduceSum ReduceL1 ReduceMean")
def _sum_overflows(node: SeenNode) -> Mask:
    if node.proto.op_type == "ReduceL1":
        return _beyond_its_integers(node, np.abs(node.x), np.sum)
    return _any_of(np.asarray(_beyond_its_integers(node, part.clip(min=0), np.sum)) for part in (node.x, -node.x))


@_leaves_open(_WRAPS, "ReduceProd")
def _product_overflows(node: SeenNode) -> Mask:
    return _beyond_its_integers(node, np.abs(node.x).clip(min=1), np.prod)


def _beyond_its_integers(node: SeenNode, sizes: np.ndarray, how: Callable[..., Any]) -> Mask:
    dtype = node.inputs[0].dtype
    return dtype.kind in "iu" and sizes.size > 1 and node.reduced(sizes, how) >= np.iinfo(dtype).max


@_leaves_open("ONNX defines the op by a formula that overflows here", "ReduceL2")
def _squares_overflow(node: SeenNode) -> Mask:
    """Half precision is summed in float32, and held to that."""
    is_float32 = node.inputs[0].dtype == np.float32 and node.x.size > 0
    return is_float32 and node.reduced(np.square(node.x), np.sum) > np.finfo(np.float32).max


@_leaves_open("ONNX defines the op by a formula that overflows here", "ReduceLogSumExp")
def _exponential_overflows(node: SeenNode) -> Mask:
    """The formula computes in float64, and from opset 29 on it subtracts the largest element first."""
    if node.opset >= 29 or not node.x.size:
        return False
    total, largest = node.reduced(np.exp(node.x), np.sum), node.reduced(node.x, np.max)
    return np.isfinite(largest) & (np.isinf(total) | (total < np.finfo(np.float64).smallest_normal))


# Recurrent layers


@_leaves_open("a gate is exact only to an absolute error, which so large a state magnifies", "LSTM GRU")
def _gates_a_huge_state(node: SeenNode) -> Mask:
    state = node.input(6 if node.proto.op_type == "LSTM" else 5)
    return state is not None and bool((np.abs(_wide(state)) > _LARGEST_GATED_STATE).any())


# Infinity


@_leaves_open("a missing bound is the largest finite number in ONNX's text, and infinity in its reference", "Clip")
def _clips_infinity(node: SeenNode) -> Mask:
    low, high = node.attributes.get("min", node.input(1)), node.attributes.get("max", node.input(2))
    meets = [_wide(one) for one in (node.x, low, high) if one is not None]
    below = [np.isneginf(one) for one in meets] if low is None else []
    above = [np.isposinf(one) for one in meets] if high is None else []
    return _any_of([*below, *above])


@_leaves_open("ONNX does not define powers of infinity, on which pow and sqrt differ", "Pow")
def _takes_a_root_of_infinity(node: SeenNode) -> Mask:
    return np.isneginf(node.x) & (np.abs(_wide(node.inputs[1])) == 0.5)


@_leaves_open("ONNX does not define roots of negative zero, on which pow and sqrt differ", "Pow")
def _takes_a_root_of_negative_zero(node: SeenNode) -> Mask:
    return (node.x == 0) & np.signbit(node.x) & (np.abs(_wide(node.inputs[1])) == 0.5)


@_leaves_open(
    "ONNX defines the op by a formula that divides infinity by itself here", "Softmax LogSoftmax", Scope.GIVEN_NAN
)
def _normalizes_infinity(node: SeenNode) -> Mask:
    return node.rows(np.isposinf(node.x))


@_leaves_open("ONNX does not say how inf and NaN pass through a recurrent layer's gates", "LSTM GRU RNN")
def _gates_non_finite(node: SeenNode) -> Mask:
    if node.attributes.get("layout") or not all(np.isfinite(_wide(array)).all() for array in node.given[1:]):
        return not all(np.isfinite(_wide(array)).all() for array in node.given)
    return np.asarray((~np.isfinite(node.x)).any((0, 2)))[:, None]  # the batch is every output's last axis but one


@_leaves_open("ONNX's formula multiplies inf or NaN by a beta of zero", "Gemm", Scope.OTHER_BACKENDS)
def _ignores_non_finite(node: SeenNode) -> Mask:
    return (
        node.opset < 29
        and node.attributes.get("beta") == 0
        and node.input(2) is not None
        and ~np.isfinite(_wide(node.input(2)))
    )


@_leaves_open("ONNX's text and its reference differ on whether zero is multiplied by the slope", "PRelu")
def _slopes_zero_infinitely(node: SeenNode) -> Mask:
    is_infinite = ~np.isfinite(_wide(node.inputs[1]))
    return (node.x == 0) & (is_infinite if node.opset >= 7 else is_infinite.any())  # before that, it does not broadcast


@_leaves_open(_CROSSED_BOUNDS, "Clip")
def _bounds_cross(node: SeenNode) -> Mask:
    low, high = node.attributes.get("min", node.input(1)), node.attributes.get("max", node.input(2))
    return node.opset < 13 and low is not None and high is not None and np.any(low > high)


# Resizing


@_leaves_open("ONNX does not say how an interpolated integer is rounded", "Resize Upsample", is_bounded=True)
def _interpolates_integers(node: SeenNode) -> Mask:
    return not is_float(node.inputs[0]) and not _takes_the_nearest(node)


@_leaves_open("before opset 11, ONNX does not say which pixel is the nearest", "Resize Upsample", is_bounded=True)
def _nearest_without_a_rule(node: SeenNode) -> Mask:
    return node.opset < 11 and _takes_the_nearest(node) and (_scales(node) % 1).any()


@_leaves_open(_ON_A_BORDER, "Resize Upsample", Scope.OTHER_BACKENDS, is_bounded=True)
def _nearest_on_a_border(node: SeenNode) -> Mask:
    """A GPU may divide approximately."""
    return _border_pixels(node, lambda sources: np.abs(sources[0] - sources[0].round()) < 1e-5)


@_leaves_open(_ON_A_BORDER, "Resize Upsample", is_bounded=True)
def _nearest_by_another_formula(node: SeenNode) -> Mask:
    def differ(sources: np.ndarray) -> np.ndarray:
        # PyTorch multiplies and rounds down. ONNX divides, and its `nearest_mode` may round either way.
        return np.asarray(np.ptp(np.floor(sources), axis=0) + np.ptp(np.ceil(sources[:2]), axis=0) > 0)

    return _border_pixels(node, differ)


def _border_pixels(node: SeenNode, is_open: Callable[[np.ndarray], np.ndarray]) -> Mask:
    """`is_open` gets the source coordinates along an axis, in a row for each way to compute them."""
    if not _takes_the_nearest(node):
        return False
    default = b"half_pixel" if node.opset >= 11 else b"asymmetric"
    is_centred = node.attributes.get("coordinate_transformation_mode", default) != b"asymmetric"
    masks = []
    for axis, (before, after, scale) in enumerate(zip(node.x.shape, node.shape, _scales(node), strict=True)):
        if after and scale > 0 and np.log2(scale) % 1:  # a power of two divides exactly
            target = np.arange(after) + (0.5 if is_centred else 0)
            # A scale that is given in float32 may have been rounded from the ratio of the sizes.
            inverses = [1 / scale, before / after] if np.isclose(scale * before, after) else [1 / scale]
            sources = [target / scale, np.float32(target) / np.float32(scale)]
            sources += [np.float32(target) * np.float32(inverse) for inverse in inverses]
            mask = is_open(np.array(sources)) & (target > 0)
            masks.append(mask.reshape(-1, *[1] * (len(node.shape) - axis - 1)))
    return _any_of(masks)


def _takes_the_nearest(node: SeenNode) -> bool:
    return bool(node.attributes.get("mode", b"nearest") == b"nearest")


def _scales(node: SeenNode) -> np.ndarray:
    """For every axis."""
    given = [array for array in node.given[1:] if array.size]
    factors = np.array(given[-1] if given else node.attributes.get("scales", ()))
    scales = np.array(node.shape) / np.maximum(node.inputs[0].shape, 1)
    axes = list(node.attributes.get("axes", range(len(node.shape))))
    if factors.dtype.kind == "f" and factors.shape == (len(axes),):
        scales[axes] = factors
    return np.asarray(scales)


# Float64 that is held to float32


@_leaves_open("its stash_type lets the node compute in float32", "*", Scope.FLOAT32_ROUNDING)
def _stashes_in_float32(node: SeenNode) -> Mask:
    attributes = _attributes_on_float64(node)
    return (
        node.proto.op_type != "Range"
        and "stash_type" in attributes
        and attributes["stash_type"].i == onnx.TensorProto.FLOAT
    )


@_leaves_open("ONNX's definition takes the root of the scale in float32", "Attention", Scope.FLOAT32_ROUNDING)
def _scales_in_float32(node: SeenNode) -> Mask:
    return bool(node.inputs[0].dtype == np.float64)


@_leaves_open("ONNX holds an attribute in float32, also for a float64 tensor", "*", Scope.FLOAT32_ROUNDING)
def _has_a_rounded_attribute(node: SeenNode) -> Mask:
    # A number that float16 holds too is short, and was not rounded.
    attributes = _attributes_on_float64(node).values()
    return any(one.type == one.FLOAT and np.float16(one.f).item() != one.f for one in attributes)


@_leaves_open("the node takes no float64 at this opset, so it has to compute in float32", "*", Scope.FLOAT32_ROUNDING)
def _has_no_float64(node: SeenNode) -> Mask:
    if node.input(0) is None or node.inputs[0].dtype != np.float32 or not onnx.defs.has(node.proto.op_type, node.opset):
        return False
    return "tensor(double)" not in onnx.defs.get_schema(node.proto.op_type, node.opset).inputs[0].types


def _attributes_on_float64(node: SeenNode) -> dict[str, onnx.AttributeProto]:
    """With the defaults; none unless the node computes in float64."""
    if not any(array.dtype == np.float64 for array in node.given) or not onnx.defs.has(node.proto.op_type, node.opset):
        return {}
    declared = onnx.defs.get_schema(node.proto.op_type, node.opset).attributes
    return {name: one.default_value for name, one in declared.items()} | {one.name: one for one in node.proto.attribute}


# What PyTorch leaves open too


@_leaves_open("ONNX gives no result for an integer division by zero", "Div Mod", Scope.WITHOUT_TORCH, may_raise=True)
def _divides_integers_by_zero(node: SeenNode) -> Mask:
    return node.inputs[1].dtype.kind in "iu" and node.inputs[1] == 0


@_leaves_open("the lowest integer is divided by -1, which overflows", "Div", Scope.WITHOUT_TORCH, may_raise=True)
def _quotient_overflows(node: SeenNode) -> Mask:
    dividend, divisor = node.inputs
    return dividend.dtype.kind == "i" and (dividend == np.iinfo(dividend.dtype).min) & (divisor == -1)


@_leaves_open("an integer power overflows or has a negative exponent", "Pow", Scope.WITHOUT_TORCH, may_raise=True)
def _integer_power_out_of_range(node: SeenNode) -> Mask:
    dtype, exponent = node.inputs[0].dtype, _wide(node.inputs[1])
    return dtype.kind in "iu" and (exponent < 0) | (np.abs(node.x) ** exponent >= np.iinfo(dtype).max)


@_leaves_open("a shift by the whole width or more", "BitShift", Scope.WITHOUT_TORCH)
def _shift_out_of_range(node: SeenNode) -> Mask:
    return node.opset < 28 and _wide(node.inputs[1]) >= 8 * node.inputs[0].itemsize


@_leaves_open("a float is cast to an integer type that cannot hold it", "Cast CastLike", Scope.WITHOUT_TORCH)
def _casts_out_of_range(node: SeenNode) -> Mask:
    to = node.attributes.get("to")
    dtype = node.inputs[1].dtype if to is None else onnx.helper.tensor_dtype_to_np_dtype(to)
    if dtype.kind not in "iu" or not is_float(node.inputs[0]):
        return False
    return ~((node.x > np.iinfo(dtype).min - 1.0) & (node.x < np.iinfo(dtype).max + 1.0))


@_leaves_open("the order of an unsorted TopK is not defined", "TopK", Scope.WITHOUT_TORCH)
def _leaves_unsorted(node: SeenNode) -> Mask:
    return node.attributes.get("sorted") == 0 and node.shape[node.attributes.get("axis", -1)] > 1


@_leaves_open(
    "an element is written twice, in no defined order", "Scatter ScatterElements ScatterND", Scope.WITHOUT_TORCH
)
def _writes_twice(node: SeenNode) -> Mask:
    return node.attributes.get("reduction", b"none") == b"none" and node.scattered(True) > 1


@_leaves_open(
    "the values are random",
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    Scope.WITHOUT_TORCH,
)
def _is_random(node: SeenNode) -> Mask:
    return node.proto.op_type != "Dropout" or bool(node.input(2))  # its `training_mode`


@_leaves_open("sums of products of bytes saturate on a CPU without VNNI", "MatMulInteger", Scope.DRAWN_PROGRAMS)
def _saturated_sums(node: SeenNode) -> Mask:
    data, weights = node.inputs[:2]
    if data.dtype != np.uint8 or weights.dtype != np.int8:
        return False
    if weights.ndim == 1:
        data, weights = weights, np.swapaxes(np.atleast_2d(data), -1, -2)
    # The kernel adds each two neighbouring products in 16 bits.
    terms = data[..., None].astype(np.int32) * (weights if data.ndim == 1 else weights[..., None, :, :])
    even = terms.shape[-2] // 2 * 2
    return np.asarray((np.abs(terms[..., 0:even:2, :] + terms[..., 1:even:2, :]) > np.iinfo(np.int16).max).any(axis=-2))
