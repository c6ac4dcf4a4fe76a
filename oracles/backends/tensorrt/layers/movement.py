"""Layers that make or move elements without computing on them. An input overrides the attribute it stands for."""

from typing import Any

import numpy as np

from oracles.backends.tensorrt.evaluator import NoVerdict, unspecified
from oracles.backends.tensorrt.layers.common import along, unbounded, weights
from oracles.backends.tensorrt.network import Layer


def constant(layer: Layer) -> Any:
    return weights(layer, "weights").reshape(layer["shape"])


def fill(layer: Layer, shape: Any = None, start: Any = None, steps: Any = None) -> Any:
    unspecified(layer["operation"] != "LINSPACE", "random values")
    shape = layer["shape"] if shape is None else shape.tolist()
    start = np.asarray(layer["alpha"]) if start is None else start
    steps = np.full(len(shape), layer["beta"]) if steps is None else steps
    values = np.broadcast_to(unbounded(start).reshape(()), shape)
    for axis, step in enumerate(steps.ravel().tolist()):
        values = values + along(axis, len(shape), unbounded(np.arange(shape[axis])) * step)
    return values.astype(np.float64) if "float" in layer.outputs[0].dtype else values


def concatenation(layer: Layer, *parts: np.ndarray) -> Any:
    return np.concatenate(parts, layer["axis"])


def shuffle(layer: Layer, x: np.ndarray, dims: Any = None) -> Any:
    if layer["first_transpose"]:
        x = x.transpose(layer["first_transpose"])
    dims = layer["reshape_dims"] if dims is None else dims.tolist()
    if dims is not None:
        if layer["zero_is_placeholder"]:
            unspecified(0 in dims[x.ndim :], "a placeholder for an axis that the input lacks")
            dims = [x.shape[axis] if n == 0 else n for axis, n in enumerate(dims)]
        unspecified(-1 in dims and 0 in dims, "a wildcard in the shape of an empty tensor")
        x = x.reshape(dims)
    return x.transpose(layer["second_transpose"]) if layer["second_transpose"] else x


def squeeze(layer: Layer, x: np.ndarray, axes: Any = None) -> Any:
    return np.squeeze(x, None if axes is None else tuple(axes.ravel()))


def unsqueeze(layer: Layer, x: np.ndarray, axes: np.ndarray) -> Any:
    return np.expand_dims(x, tuple(axes.ravel()))


def slice_layer(
    layer: Layer,
    x: np.ndarray,
    start: Any = None,
    size: Any = None,
    stride: Any = None,
    filler: Any = None,
    axes: Any = None,
) -> Any:
    given = {"start": start, "shape": size, "stride": stride, "axes": axes}
    start, size, stride, axes = (layer[name] if each is None else each.ravel().tolist() for name, each in given.items())
    axes = axes or range(x.ndim)
    shape, mode = list(x.shape), layer["mode"]
    for axis, length in zip(axes, size, strict=True):
        shape[axis] = length
    unspecified(min(shape, default=0) < 0, "a slice of negative size")
    filler = np.zeros((), x.dtype) if filler is None else filler.reshape(())
    if 0 in shape or (mode == "FILL" and not x.size):
        return np.full(shape, filler)
    unspecified(not x.size, "a slice of an empty tensor")
    for axis, first, step in zip(axes, start, stride, strict=True):
        n, index = x.shape[axis], first + step * np.arange(shape[axis])
        outside = (index < 0) | (index >= n)
        unspecified(mode == "STRICT_BOUNDS" and outside, "a slice out of bounds")
        if mode == "REFLECT":
            index = n - 1 - np.abs(index % max(2 * n - 2, 1) - (n - 1))
        x = x.take(index % n if mode == "WRAP" else index.clip(0, n - 1), axis)
        if mode == "FILL":
            x = np.where(along(axis % x.ndim, x.ndim, outside), filler, x)
    return x


def padding(layer: Layer, x: np.ndarray) -> Any:
    pairs = [(0, 0)] * (x.ndim - 2) + list(zip(layer["pre_padding_nd"], layer["post_padding_nd"], strict=True))
    x = np.pad(x, np.maximum(pairs, 0))
    return x[tuple(slice(max(-pre, 0), n + min(post, 0)) for (pre, post), n in zip(pairs, x.shape, strict=True))]


def check_indices(indices: np.ndarray, lengths: Any) -> None:
    # The header lets a static axis take negative indices; the operator reference does not.
    unspecified(indices < 0, "negative indices")
    unspecified(indices >= np.asarray(lengths), "indices out of bounds")


def element_positions(x: np.ndarray, indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    positions: list[Any] = list(np.indices(indices.shape))
    positions[axis] = indices
    for position, length in zip(positions, x.shape, strict=True):
        check_indices(position, length)
    return tuple(positions)


def gather(layer: Layer, x: np.ndarray, indices: np.ndarray) -> Any:
    batch = layer["num_elementwise_dims"]
    if layer["mode"] == "ELEMENT":
        return x[element_positions(x, indices, layer["axis"])]
    if layer["mode"] == "ND":
        check_indices(indices, x.shape[batch : batch + indices.shape[-1]])
        return x[(*np.indices(indices.shape[:-1])[:batch], *np.moveaxis(indices, -1, 0))]
    if batch:
        raise NoVerdict("a batched GATHER is not evaluated on the CPU")
    check_indices(indices, x.shape[layer["axis"]])
    return x[(slice(None),) * layer["axis"] + (indices,)]


def scatter(layer: Layer, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> Any:
    if layer["mode"] == "ELEMENT":
        unspecified(indices.shape != updates.shape, "updates of another shape than their indices")
        positions = element_positions(x, indices, layer["axis"])
    else:
        check_indices(indices, x.shape[: indices.shape[-1]])
        positions = tuple(np.moveaxis(indices, -1, 0))
    result = x.copy()
    result[positions] = updates
    unspecified(not np.array_equal(result[positions], updates, equal_nan=True), "which of two updates wins")
    return result


def one_hot(layer: Layer, indices: np.ndarray, values: np.ndarray, depth: np.ndarray) -> Any:
    check_indices(indices, depth.item())
    hot = indices[..., None] == np.arange(depth.item())
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, layer["axis"])


def non_zero(layer: Layer, x: np.ndarray) -> Any:
    return np.argwhere(x).T


def reverse_sequence(layer: Layer, x: np.ndarray, lengths: np.ndarray) -> Any:
    axes = layer["batch_axis"], layer["sequence_axis"]
    check_indices(lengths, x.shape[axes[1]] + 1)
    result = x.copy()
    for row, length in zip(np.moveaxis(result, axes, (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return result
