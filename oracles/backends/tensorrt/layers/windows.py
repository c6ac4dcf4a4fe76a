"""Layers that compute each element from its neighbours: convolution, pooling and resizing."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oracles.backends.tensorrt.evaluator import NoVerdict, unspecified
from oracles.backends.tensorrt.layers.common import along, check_order, check_partial_results, magnitude, weights
from oracles.backends.tensorrt.network import Layer


class Window:
    """A window's way over the last axes, by the formulas that TensorRT's header gives for `PaddingMode`."""

    def __init__(self, layer: Layer, shape: Sequence[int], size: Sequence[int], transposed: bool = False) -> None:
        self.size, self.stride = tuple(size), np.array(layer["stride_nd"])
        self.dilation = np.array(layer["dilation_nd"] or [1] * len(size))
        self.pre, self.post = np.array(layer["pre_padding"]), np.array(layer["post_padding"])
        self.lengths = np.array(shape[-len(size) :])
        self.reach, mode = self.dilation * (np.array(size) - 1) + 1, layer["padding_mode"]
        if mode.startswith("SAME"):
            total = (self.lengths - 1) // self.stride * self.stride + self.reach - self.lengths
            total = np.maximum(self.reach - self.stride if transposed else total, 0)
            self.pre = total // 2 if mode == "SAME_UPPER" else total - total // 2
            self.post = total - self.pre
        room = self.lengths + self.pre + self.post - self.reach
        self.steps = (-(-room // self.stride) if mode == "EXPLICIT_ROUND_UP" else room // self.stride) + 1
        if transposed:
            self.steps = self.lengths
        unspecified((self.pre < 0) | (self.post < 0), f"negative padding in {layer.kind}")
        unspecified(self.steps < 1, f"a {layer.kind} window that does not fit its input")
        self.span = (self.steps - 1) * self.stride + self.reach

    def taps(self) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
        """Each place in the window, with the index of the padded elements that it meets."""
        for tap in np.ndindex(self.size):
            first = np.array(tap) * self.dilation
            yield tap, (..., *map(slice, first, first + (self.steps - 1) * self.stride + 1, self.stride))

    def pad(self, x: np.ndarray, value: float, beyond: float) -> np.ndarray:
        """Add the layer's padding, and then what the last window needs when its count is rounded up."""
        leading = [(0, 0)] * (x.ndim - len(self.size))
        x = np.pad(x, leading + list(zip(self.pre, self.post, strict=True)), constant_values=value)
        extra = np.maximum(self.span - x.shape[len(leading) :], 0)
        return np.pad(x, leading + [(0, n) for n in extra], constant_values=beyond)


def filters(layer: Layer, x: np.ndarray, kernel: Any, bias: Any) -> tuple[np.ndarray, np.ndarray]:
    kernel = weights(layer, "kernel") if kernel is None else kernel
    bias = weights(layer, "bias") if bias is None else bias
    rank = len(layer["kernel_size_nd"])
    if x.ndim != rank + 2 or x.dtype.kind != "f" or not x.size:
        raise NoVerdict(f"{layer.kind} is evaluated on the CPU only for a batch of floats that is not empty")
    unspecified(~np.isfinite(kernel), "padding under a kernel that is not finite")
    check_partial_results(layer, magnitude(x).max() * np.abs(kernel).sum())
    return kernel, along(1, x.ndim, bias if bias.size else np.zeros(1))


def convolution(layer: Layer, x: np.ndarray, kernel: Any = None, bias: Any = None) -> Any:
    kernel, bias = filters(layer, x, kernel, bias)
    window, groups = Window(layer, x.shape, layer["kernel_size_nd"]), layer["num_groups"]
    x = window.pad(x.reshape(len(x), groups, -1, *x.shape[2:]), 0, 0)
    kernel = kernel.reshape(groups, -1, x.shape[2], *window.size)
    total: Any = sum(np.einsum("ngc...,gkc->ngk...", x[index], kernel[..., *tap]) for tap, index in window.taps())
    return total.reshape(len(x), -1, *window.steps) + bias


def deconvolution(layer: Layer, x: np.ndarray, kernel: Any = None, bias: Any = None) -> Any:
    kernel, bias = filters(layer, x, kernel, bias)
    window, groups = Window(layer, x.shape, layer["kernel_size_nd"], transposed=True), layer["num_groups"]
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    kernel = kernel.reshape(groups, x.shape[2], -1, *window.size)
    total = np.zeros((len(x), groups, kernel.shape[2], *window.span))
    for tap, index in window.taps():
        total[index] += np.einsum("ngc...,gck->ngk...", x, kernel[..., *tap])
    unpadded: Any = (..., *map(slice, window.pre, window.span - window.post))
    return total.reshape(len(x), -1, *window.span)[unpadded] + bias


def pooling(layer: Layer, x: np.ndarray) -> Any:
    if layer["type"] not in ("MAX", "AVERAGE") or x.dtype.kind != "f":
        raise NoVerdict(f"{layer['type']} pooling of {layer.outputs[0].dtype} is not evaluated on the CPU")
    window = Window(layer, x.shape, layer["window_size_nd"])

    def stacked(padded: np.ndarray) -> np.ndarray:
        return np.stack([padded[index] for _, index in window.taps()])

    ones = np.ones(window.lengths)
    inside = stacked(window.pad(ones, 0, 0)).sum(0)
    unspecified(inside == 0, "a pooling window that holds only padding")
    if layer["type"] == "MAX":
        check_order(x)
        return stacked(window.pad(x, -np.inf, -np.inf)).max(0)
    values = stacked(window.pad(x, 0, 0))
    check_partial_results(layer, magnitude(values).sum(0))
    padded = stacked(window.pad(ones, 1, 0)).sum(0)
    return values.sum(0) / (inside if layer["average_count_excludes_padding"] else padded)


def source_coordinates(layer: Layer, old: int, new: int, real: Any) -> list[np.ndarray]:
    """Where each resized element lies in the original, by each way to bracket the formula in the type `real`."""
    mode, index = layer["coordinate_transformation"], np.arange(new, dtype=real)
    if new == 1 and layer["selector_for_single_pixel"] == "UPPER":
        return [index]
    if mode == "ALIGN_CORNERS":
        unspecified(new == 1, "aligned corners for a single pixel")
        old, new = old - 1, new - 1
    half, top, bottom = real(0.5 if mode == "HALF_PIXEL" else 0), real(old), real(new)
    index = index + half
    return [index * top / bottom - half, index * (top / bottom) - half, index / (bottom / top) - half]


def resize_axis(layer: Layer, x: np.ndarray, axis: int, new: int) -> np.ndarray:
    old = x.shape[axis]
    at = source_coordinates(layer, old, new, np.float64)[0]
    if layer["resize_mode"] == "NEAREST":
        ways = np.array([at, *source_coordinates(layer, old, new, np.float32)])
        rounded = {"FLOOR": np.floor(ways), "CEIL": np.ceil(ways)}
        rounded |= {"HALF_UP": np.floor(ways + 0.5), "HALF_DOWN": np.ceil(ways - 0.5)}
        nearest = rounded[layer["nearest_rounding"]].clip(0, old - 1).astype(int)
        unspecified(nearest != nearest[0], "the precision of a coordinate that lies between two pixels")
        return x.take(nearest[0], axis)
    unspecified(x.dtype.kind != "f" or ~np.isfinite(x), "interpolation of integers or of values that are not finite")
    cubic, a = layer["resize_mode"] == "CUBIC", layer["cubic_coeff"]
    taps = np.floor(at).astype(int) + np.array([-1, 0, 1, 2] if cubic else [0, 1])[:, None]
    d = np.abs(taps - at)
    shares = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)) if cubic else 1 - d
    if layer["exclude_outside"]:
        shares = shares * ((taps >= 0) & (taps < old))
        shares = shares / shares.sum(0)
    terms = zip(taps.clip(0, old - 1), shares, strict=True)
    return np.sum([x.take(tap, axis) * along(axis, x.ndim, share) for tap, share in terms], 0)


def resize(layer: Layer, x: np.ndarray, shape: Any = None) -> Any:
    if shape is None and layer["scales"]:
        shape = np.array(layer["scales"]) * x.shape
        # ONNX maps coordinates by the scale and TensorRT's formulas by the lengths; its kernels are given both.
        unspecified(shape != np.floor(shape), "the coordinates for a scale that gives no whole length")
    shape = [int(n) for n in (layer["shape"] if shape is None else shape)]
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    unspecified(not x.size, "RESIZE of an empty tensor")
    for axis, new in enumerate(shape):
        if new != x.shape[axis]:
            x = resize_axis(layer, x, axis, new)
    return x
