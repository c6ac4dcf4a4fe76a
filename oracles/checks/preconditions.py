"""What the spec demands of a node's inputs and its checker does not check. `onnx.reference` often lets these pass."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from oracles.onnx_graphs.graphs import attributes_of, opset_of

Rule = Callable[[list[np.ndarray], Mapping[str, Any]], str]

# Their axis counts in the output, or may lie one past the last.
_OTHER_AXES = frozenset(["Flatten", "OneHot", "ConcatFromSequence", "QuantizeLinear", "DequantizeLinear"])
_BROADCAST_SINCE_8 = frozenset(["Max", "Min", "Sum", "Mean"])


def broken_precondition(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> str:
    """A sentence on the first node that is given what the spec rules out, or nothing."""
    return next((sentence for _, sentence in broken_preconditions(model, values)), "")


def broken_preconditions(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> Iterator[tuple[str, str]]:
    """The type of each such node, with its sentence."""
    for node in model.graph.node:
        if node.domain or not node.input or any(name not in values for name in node.input if name):
            continue
        inputs = [values[name] for name in node.input if name]
        attributes = attributes_of(node)
        rules = [rule for node_types, rule in _RULES if node.op_type in node_types.split()]
        if node.op_type in _BROADCAST_SINCE_8 and opset_of(model) < 8:
            rules.append(_equal_shapes)
        for rule in rules if node.op_type in _OTHER_AXES else [_axes_exist, *rules]:
            if problem := rule(inputs, attributes):
                yield node.op_type, f"{node.op_type} is given {problem}, which the spec rules out."
                break


def _axes_exist(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    rank, axis = inputs[0].ndim, attributes.get("axis")
    return f"the axis {axis} of a tensor of rank {rank}" if axis is not None and not -rank <= axis < rank else ""


def _reduced_axes_exist(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    axes = inputs[1].reshape(-1).tolist() if len(inputs) > 1 else attributes.get("axes", ())
    return next(filter(None, (_axes_exist(inputs, {"axis": axis}) for axis in axes)), "")


def _one_update_per_index(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    data, indices, updates = inputs
    fits = indices.shape == updates.shape and data.ndim == indices.ndim >= 1
    return "" if fits else f"data, indices and updates of shapes {[list(array.shape) for array in inputs]}"


def _one_update_per_slice(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    data, indices, updates = inputs
    fits = data.ndim and indices.ndim and updates.shape == indices.shape[:-1] + data.shape[indices.shape[-1] :]
    return "" if fits else f"data, indices and updates of shapes {[list(array.shape) for array in inputs]}"


def _sizes_add_up(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    sizes = inputs[1] if len(inputs) > 1 else np.array(attributes.get("split", 1))
    length = inputs[0].shape[attributes.get("axis", 0)] if inputs[0].ndim else -1
    fits = sizes.ndim == 0 or ((sizes >= 0).all() and sizes.sum() == length)
    return "" if fits else f"the sizes {sizes.tolist()} for an axis of length {length}"


def _equal_ranks(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    ranks = {array.ndim for array in inputs}
    return "" if len(ranks) == 1 and 0 not in ranks else f"inputs of ranks {[array.ndim for array in inputs]}"


def _equal_shapes(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    shapes = [list(array.shape) for array in inputs]
    return "" if shapes.count(shapes[0]) == len(shapes) else f"inputs of shapes {shapes}"


def _scalars_from(first: int) -> Rule:
    def rule(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
        return next((f"shape {list(array.shape)} for a scalar" for array in inputs[first:] if array.ndim), "")

    return rule


def _one_repeat_per_axis(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    return "" if inputs[1].shape == (inputs[0].ndim,) else f"repeats {inputs[1].tolist()} for rank {inputs[0].ndim}"


def _vectors_after_the_first(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    return next((f"shape {list(array.shape)} for a 1-D input" for array in inputs[1:] if array.ndim != 1), "")


def _batch_and_channels(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    return f"an input of rank {inputs[0].ndim}, with no spatial axis" if inputs[0].ndim < 3 else ""


def _batch_and_classes(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    return f"scores of rank {inputs[0].ndim}, with no batch axis" if inputs[0].ndim < 2 else ""


def _unidirectional(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    wider = any(
        array.ndim > inputs[0].ndim
        or any(a not in (1, b) for a, b in zip(array.shape[::-1], inputs[0].shape[::-1], strict=False))
        for array in inputs[1:]
    )
    return "an operand that does not broadcast to its input" if wider else ""


def _one_bias_per_channel(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    """For a transposed convolution, whose weights have the output channels of one group on their second axis."""
    if len(inputs) < 3 or inputs[1].ndim < 2:
        return ""
    channels = inputs[1].shape[1] * attributes.get("group", 1)
    return "" if inputs[2].shape == (channels,) else f"a bias of shape {list(inputs[2].shape)} for {channels} channels"


def _never_shrinks(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    scales = inputs[1].reshape(-1).tolist() if len(inputs) > 1 else attributes.get("scales", ())
    return next((f"the scale {scale:g}, less than 1" for scale in scales if scale < 1), "")


def _keeps_its_ellipsis(inputs: list[np.ndarray], attributes: Mapping[str, Any]) -> str:
    """The spec takes the op from NumPy, which does not sum over an ellipsis as PyTorch does."""
    equation = attributes["equation"].decode()
    terms, is_explicit, output = equation.replace(" ", "").partition("->")
    pairs = zip(terms.split(","), inputs, strict=False)
    has_axes = any("..." in term and array.ndim > len(term.replace("...", "")) for term, array in pairs)
    return (
        f"the equation {equation}, which drops its ellipsis" if is_explicit and has_axes and "..." not in output else ""
    )


_RULES: tuple[tuple[str, Rule], ...] = (
    ("Scatter ScatterElements", _one_update_per_index),
    ("ScatterND", _one_update_per_slice),
    ("GatherElements Concat", _equal_ranks),
    ("Split SplitToSequence", _sizes_add_up),
    ("Clip", _scalars_from(1)),
    ("Range", _scalars_from(0)),
    ("ConvTranspose", _one_bias_per_channel),
    ("Einsum", _keeps_its_ellipsis),
    ("Upsample", _never_shrinks),
    ("Tile", _one_repeat_per_axis),
    ("Slice Reshape Expand BatchNormalization InstanceNormalization TopK", _vectors_after_the_first),
    (
        "Conv ConvTranspose MaxPool AveragePool GlobalMaxPool GlobalAveragePool InstanceNormalization",
        _batch_and_channels,
    ),
    ("SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss", _batch_and_classes),
    ("PRelu LayerNormalization RMSNormalization", _unidirectional),
    (
        "Squeeze ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceLogSumExp",
        _reduced_axes_exist,
    ),
)
