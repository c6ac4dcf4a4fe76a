"""Layers that combine the elements along some axes."""

import math
from typing import Any

import numpy as np

from oracles.backends.tensorrt.evaluator import NoVerdict, unspecified
from oracles.backends.tensorrt.layers.common import (
    check_order,
    check_partial_results,
    magnitude,
    masked_axes,
    unbounded,
)
from oracles.backends.tensorrt.network import Layer


def reduce(layer: Layer, x: np.ndarray) -> Any:
    op, dtype, axes = layer["op"], layer.outputs[0].dtype, masked_axes(layer, x)
    over: dict[str, Any] = {"axis": axes, "keepdims": layer["keep_dims"]}
    count = math.prod(x.shape[axis] for axis in axes)
    unspecified(x.dtype == bool or op not in ("SUM", "AVG", "PROD", "MAX", "MIN"), f"a {op} reduction of {dtype}")
    unspecified(not count and op not in ("SUM", "PROD") and dtype in ("int8", "int64"), f"an empty {op} of {dtype}")
    if op in ("MAX", "MIN"):
        check_order(x)
        low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return x.max(initial=low, **over) if op == "MAX" else x.min(initial=high, **over)
    if op == "PROD":
        check_partial_results(layer, np.maximum(magnitude(x), 1).prod(**over))
        check_partial_results(layer, np.maximum(magnitude(1 / x), 1).prod(**over))
        return unbounded(x).prod(**over)
    check_partial_results(layer, magnitude(x).sum(**over))
    total = unbounded(x).sum(**over)
    if op == "SUM":
        return total
    if x.dtype.kind == "f":
        return total / np.float64(count)
    unspecified(magnitude(x).sum(**over) > np.iinfo(dtype).max, "integer overflow in REDUCE")
    unspecified(total % max(count, 1) != 0, "how an integer average rounds")
    return total // max(count, 1)


def cumulative(layer: Layer, x: np.ndarray, axis: np.ndarray) -> Any:
    unspecified(layer["op"] != "SUM" or x.dtype == bool or not x.ndim, "this CUMULATIVE layer")
    x = np.moveaxis(unbounded(x), axis.item(), 0)[:: -1 if layer["reverse"] else 1]
    check_partial_results(layer, magnitude(x.astype(np.float64)).sum(0))
    if layer["exclusive"]:
        x = np.concatenate([np.zeros_like(x[:1]), x[:-1]])
    return np.moveaxis(x.cumsum(0)[:: -1 if layer["reverse"] else 1], 0, axis.item())


def topk(layer: Layer, x: np.ndarray, k: Any = None) -> Any:
    (axis,), k = masked_axes(layer, x), layer["k"] if k is None else k.item()
    check_order(x)
    unspecified(k > x.shape[axis], "TOPK of more elements than there are")
    order = np.argsort(x, axis)
    order = np.flip(order, axis) if layer["op"] == "MAX" else order
    ranked = np.moveaxis(np.take_along_axis(x, order, axis), axis, 0)[: k + 1]
    indices = order.take(np.arange(k), axis)
    tie = NoVerdict("TensorRT does not specify which index wins a tie")
    return np.take_along_axis(x, indices, axis), tie if np.any(ranked[1:] == ranked[:-1]) else indices


def normalized_exponents(x: np.ndarray, axes: Any) -> np.ndarray:
    largest = x.max(axes, keepdims=True, initial=-np.inf)
    unspecified(x.size and ~np.isfinite(largest), "a softmax with no finite maximum")
    exponents = np.exp(x - largest)
    return exponents / exponents.sum(axes, keepdims=True)


def softmax(layer: Layer, x: np.ndarray) -> Any:
    unspecified(x.dtype.kind != "f", "SOFTMAX of integers")
    return normalized_exponents(x, masked_axes(layer, x))


def normalization(layer: Layer, x: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> Any:
    shape, groups, axes = x.shape, layer["num_groups"], masked_axes(layer, x)
    if not x.size:
        return x
    if groups > 1:
        x = x.reshape(shape[0], groups, -1, *shape[2:])
        axes = (2, *(axis + 1 for axis in axes if axis > 1))
        if scale.shape[1] == groups:
            scale, bias = (each.repeat(shape[1] // groups, 1) for each in (scale, bias))
    check_partial_results(layer, np.square(magnitude(x)).sum(axes))
    x = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + layer["epsilon"])
    return x.reshape(shape) * scale + bias


def matrix_multiply(layer: Layer, a: np.ndarray, b: np.ndarray) -> Any:
    left, right = layer["op0"], layer["op1"]
    a = a[..., None, :] if left == "VECTOR" else a.swapaxes(-1, -2) if left == "TRANSPOSE" else a
    b = b[..., None] if right == "VECTOR" else b.swapaxes(-1, -2) if right == "TRANSPOSE" else b
    check_partial_results(layer, magnitude(a) @ magnitude(b))
    vectors = (-2,) * (left == "VECTOR") + (-1,) * (right == "VECTOR")
    return (unbounded(a) @ unbounded(b)).squeeze(vectors)


def einsum(layer: Layer, *operands: np.ndarray) -> Any:
    inputs, arrow, output = layer["equation"].partition("->")
    unspecified(bool(arrow) and "..." in inputs and "..." not in output, "an EINSUM that sums over an ellipsis")
    check_partial_results(layer, np.einsum(layer["equation"], *map(magnitude, operands)))
    unspecified(not all(np.isfinite(x).all() for x in operands), "the order in which EINSUM meets an infinity")
    return np.einsum(layer["equation"], *map(unbounded, operands))
