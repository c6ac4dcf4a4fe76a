"""Finds the values that do not fit: into float16, or into the range of a quantizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from oracles.comparing import quantized_ops

FLOAT16_MAX = float(np.finfo(np.float16).max)
_WIDER_SCALES = (2, 16)
_FAR, _MANY = 1.5, 0.02  # a calibration on like inputs leaves fewer values outside its range, or leaves them nearer


@dataclass(frozen=True)
class Overflow:
    node_type: str
    node: str  # as `describe_node` words it
    description: str


def describe_node(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name!r}" if node.name else f"{node.op_type} node that makes {node.output[0]!r}"


class HalfOverflows:
    """A hook that notes each node that makes a float16 infinity out of finite numbers."""

    def __init__(self) -> None:
        self.found: list[tuple[str, Overflow]] = []  # with the name of the value

    def __call__(self, node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = run(*inputs)
        arrays = [one for one in inputs if isinstance(one, np.ndarray) and one.dtype.kind == "f"]
        for name, result in zip(filter(None, node.output), results, strict=True):
            is_half = isinstance(result, np.ndarray) and result.dtype == np.float16
            if is_half and arrays and np.isinf(result).any() and all(np.isfinite(one).all() for one in arrays):
                largest = max(float(np.abs(one).max(initial=0)) for one in arrays)
                text = f"the {describe_node(node)} goes beyond {FLOAT16_MAX:.0f}, from operands of up to {largest:.4g}"
                self.found.append((name, Overflow(node.op_type, describe_node(node), f"float16 overflow: {text}")))
        return results


class MirroredClipping:
    """A hook that moves each clipped code inwards, by as much as it would have to move outwards to be right.

    The outputs then move about as far as clipping has moved them.
    """

    def __init__(self) -> None:
        self.first: Overflow | None = None
        self.first_heavy: Overflow | None = None

    def __call__(self, node: onnx.NodeProto, run: Callable[..., Any], inputs: Sequence[Any]) -> Sequence[Any]:
        results: Sequence[Any] = run(*inputs)
        position, codes = quantized_ops.scale_of_the_result(node, inputs), results[0]
        if position is None or codes.dtype.kind not in "iu":
            return results
        limits, scale = np.iinfo(codes.dtype), float(inputs[position].item())
        is_at_an_end = (codes == limits.min) | (codes == limits.max)
        if not is_at_an_end.any() or _stands_for_a_clip(scale * (limits.max - limits.min)):
            return results
        zero = quantized_ops.zero_point(inputs, position)
        true = _unclipped(run, inputs, position, zero)
        # A Relu that is folded into the quantizer leaves no codes below zero, so it does not count.
        excess = np.where(is_at_an_end, true - (codes.astype(np.int64) - zero), 0)
        excess = np.where(np.where(codes == limits.max, excess, -excess) > 1, excess, 0)
        if not excess.any():
            return results
        low, high = limits.min - zero, limits.max - zero
        share, furthest = np.count_nonzero(excess) / excess.size, int(true.flat[np.argmax(np.abs(excess))])
        text = (
            f"quantizer overflow: the {describe_node(node)} holds {low * scale:.3g} to {high * scale:.3g}, and clips"
            f" {share:.1%} of its values, which reach {furthest * scale:.3g} or more"
        )
        self.first = self.first or Overflow(node.op_type, describe_node(node), text)
        if share > _MANY and abs(furthest) > _FAR * max(-low, high):
            self.first_heavy = self.first_heavy or Overflow(node.op_type, describe_node(node), text)
        return [np.asarray(codes - excess).clip(limits.min, limits.max).astype(codes.dtype), *results[1:]]


def _stands_for_a_clip(width: float) -> bool:
    """Quantizers take the place of ReLU6 and the like. A range that was measured is no whole number wide."""
    return 0.5 < width < np.inf and abs(width - round(width)) < 1e-5 * width


def _unclipped(run: Callable[..., Any], inputs: Sequence[Any], position: int, zero: int) -> np.ndarray:
    """The result in steps from zero, as the node gives it with a wider scale."""
    steps = None
    for factor in reversed(_WIDER_SCALES):
        scale = np.asarray(inputs[position] * factor, inputs[position].dtype)
        codes = run(*inputs[:position], scale, *inputs[position + 1 :])[0]
        limits, finer = np.iinfo(codes.dtype), (codes.astype(np.int64) - zero) * factor
        steps = finer if steps is None else np.where((codes == limits.min) | (codes == limits.max), steps, finer)
    return np.asarray(steps)
