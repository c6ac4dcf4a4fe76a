"""What several rules share."""

from typing import Any

import ml_dtypes
import numpy as np

from oracles.backends.tensorrt.evaluator import NoVerdict, unspecified, widen
from oracles.backends.tensorrt.network import Layer


def weights(layer: Layer, name: str) -> np.ndarray:
    if not isinstance(layer[name], np.ndarray):
        raise NoVerdict(f"TensorRT's Python API cannot read {layer.outputs[0].dtype} weights")
    return widen(layer[name])


def unbounded(x: np.ndarray) -> np.ndarray:
    """Integers as Python's own, so that an overflow shows and does not wrap."""
    return x.astype(object) if x.dtype.kind == "i" else x


def check_order(*arrays: Any) -> None:
    for x in arrays:
        unspecified(np.isnan(x), "how NaN is ordered")
        unspecified((x == 0) & np.signbit(x), "how -0.0 is ordered")


def magnitude(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x), np.abs(x.astype(np.float64)), 0)


def check_partial_results(layer: Layer, bound: Any) -> None:
    """Whether a sum overflows on the way depends on its order and its accumulator."""
    dtype = layer.outputs[0].dtype
    if "float" in dtype:
        unspecified(bound > float(ml_dtypes.finfo(dtype).max), f"an overflow inside {layer.kind}")


def masked_axes(layer: Layer, x: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis in range(x.ndim) if layer["axes"] >> axis & 1)


def along(axis: int, rank: int, vector: np.ndarray) -> np.ndarray:
    return vector.reshape([-1 if each == axis else 1 for each in range(rank)])
