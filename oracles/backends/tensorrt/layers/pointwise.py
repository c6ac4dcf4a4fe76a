"""Layers that compute each element by itself."""

import math
from typing import Any

import numpy as np

from oracles.backends.tensorrt.evaluator import NoVerdict, unspecified
from oracles.backends.tensorrt.layers.common import along, check_order, unbounded, weights
from oracles.backends.tensorrt.library import numpy_dtype
from oracles.backends.tensorrt.network import Layer


def cast(layer: Layer, x: np.ndarray) -> Any:
    dtype = numpy_dtype(layer.outputs[0].dtype)
    if dtype.kind == "b":
        unspecified(np.isnan(x), "a cast of NaN to bool")
    elif dtype.kind not in "iu":
        unspecified(np.isfinite(x) & ~np.isfinite(x.astype(dtype)), "a cast out of range")
    elif x.dtype.kind == "f":
        unspecified(~np.isfinite(x), "a cast out of range")
        unspecified(dtype != np.uint8 and x != np.trunc(x), "how a cast to a signed integer rounds")
        return np.trunc(x)
    return x


def elementwise(layer: Layer, a: np.ndarray, b: np.ndarray) -> Any:
    op = layer["op"]
    if op in ("MAX", "MIN"):
        check_order(a, b)
    if a.dtype.kind == "i" and op in ("DIV", "FLOOR_DIV"):
        unspecified(b == 0, "integer division by zero")
        unspecified(op == "DIV" and ((a < 0) != (b < 0)) & (a % b != 0), "how a negative integer quotient rounds")
        return unbounded(a) // unbounded(b)
    if op == "FLOOR_DIV":
        rounded = np.asarray(a / b).astype(numpy_dtype(layer.outputs[0].dtype)).astype(np.float64)
        unspecified((np.floor(rounded) != np.floor(a / b)) & ~np.isnan(rounded), "the precision of FLOOR_DIV")
        return np.floor(rounded)
    if op == "POW":
        unspecified(a.dtype.kind == "i", "integer powers")
        return np.power(a, b)
    if op in ("SUM", "SUB", "PROD"):
        a, b = unbounded(a), unbounded(b)
    functions: dict[str, Any] = {"SUM": np.add, "SUB": np.subtract, "PROD": np.multiply, "DIV": np.divide}
    functions |= {"MAX": np.maximum, "MIN": np.minimum, "EQUAL": np.equal, "GREATER": np.greater, "LESS": np.less}
    functions |= {"AND": np.logical_and, "OR": np.logical_or, "XOR": np.logical_xor}
    if op not in functions:
        raise NoVerdict(f"{op} is not evaluated on the CPU")
    return functions[op](a, b)


def unary(layer: Layer, x: np.ndarray) -> Any:
    op = layer["op"]
    if op in ("ABS", "NEG"):
        return abs(unbounded(x)) if op == "ABS" else -unbounded(x)
    if op == "SIGN":
        check_order(x)
    unspecified(x.dtype.kind == "i" and op not in ("SIGN", "CEIL", "FLOOR", "ROUND"), f"{op} of integers")
    if op == "ERF":
        return np.vectorize(math.erf, otypes=[float])(x)
    if op in ("ASIN", "ACOS", "ATAN", "ASINH", "ACOSH", "ATANH"):
        return getattr(np, f"arc{op[1:].lower()}")(x)
    name = {"RECIP": "reciprocal", "NOT": "logical_not"}.get(op, op.lower())
    if not hasattr(np, name):
        raise NoVerdict(f"{op} is not evaluated on the CPU")
    return getattr(np, name)(x)


def activation(layer: Layer, x: np.ndarray) -> Any:
    kind, alpha, beta = layer["type"], layer["alpha"], layer["beta"]
    unspecified(x.dtype.kind != "f" and kind != "RELU", f"{kind} of integers")
    if kind in ("RELU", "CLIP", "HARD_SIGMOID", "THRESHOLDED_RELU"):
        check_order(x)
    if kind.startswith("GELU") or kind == "SOFTSIGN":  # the formula gives NaN, and a kernel may give the limit
        unspecified(np.isinf(x), f"{kind} of infinity")
    formulas = {
        "RELU": lambda: np.maximum(x, 0),
        "SIGMOID": lambda: 1 / (1 + np.exp(-x)),
        "TANH": lambda: np.tanh(x),
        "LEAKY_RELU": lambda: np.where(x >= 0, x, alpha * x),
        "ELU": lambda: np.where(x >= 0, x, alpha * np.expm1(x)),
        "SELU": lambda: beta * np.where(x > 0, x, alpha * np.expm1(x)),
        "SOFTSIGN": lambda: x / (1 + np.abs(x)),
        "SOFTPLUS": lambda: alpha * np.logaddexp(beta * x, 0),
        "CLIP": lambda: np.maximum(alpha, np.minimum(beta, x)),
        "HARD_SIGMOID": lambda: np.clip(alpha * x + beta, 0, 1),
        "SCALED_TANH": lambda: alpha * np.tanh(beta * x),
        "THRESHOLDED_RELU": lambda: np.where(x > alpha, x, 0),
        "GELU_ERF": lambda: x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)),
        "GELU_TANH": lambda: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (0.044715 * x**3 + x))),
    }
    if kind not in formulas:
        raise NoVerdict(f"{kind} is not evaluated on the CPU")
    return formulas[kind]()


def parametric_relu(layer: Layer, x: np.ndarray, slope: np.ndarray) -> Any:
    return np.where(x >= 0, x, unbounded(x) * unbounded(slope))


def select(layer: Layer, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
    return np.where(condition, a, b)


def scale_layer(layer: Layer, x: np.ndarray) -> Any:
    def coefficient(name: str, default: float) -> Any:
        values = weights(layer, name)
        if values.size <= 1:
            return values.item() if values.size else default
        if layer["mode"] == "CHANNEL":
            return along(layer["channel_axis"], x.ndim, values)
        return values.reshape(x.shape[layer["channel_axis"] :])

    unspecified(x.dtype.kind != "f", "SCALE of integers")
    return (x * coefficient("scale", 1) + coefficient("shift", 0)) ** coefficient("power", 1)
