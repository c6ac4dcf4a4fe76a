"""Quantizers, and the ops that compute on their integers."""

import math
from typing import Any

import numpy as np

from generators.catalogue import OMIT
from generators.grow.draw import Shape, Value, require, resized
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import NodeDraw, Operands
from generators.onnx_ops.ops.windows import filters
from generators.program.dtypes import FLOATS, integer_range

BYTES = ("uint8", "int8")
_SCALES = (0.25, 0.1, 0.03, 1.0)
_MOST = 20  # in a product of bytes. Larger ones saturate on some CPUs, as ONNX Runtime documents


def zero_point(draw: NodeDraw, dtype: str, shape: Shape = ()) -> Value:
    low, high = integer_range(dtype)
    points = [draw.choice([0, 3, (low + high + 1) // 2, low, high // 2]) for _ in range(math.prod(shape))]
    return draw.given(np.array(points, dtype).reshape(shape), "constant")


def _grid(draw: NodeDraw, x: Value, dtype: str) -> tuple[Value, Value, dict[str, Any]]:
    """Scales and zero points for the whole tensor, along an axis, or in blocks."""
    shape: Shape = ()
    attributes = {"axis": OMIT, "block_size": OMIT, "output_dtype": OMIT}
    if draw.has("axis") and x.rank and all(x.shape) and draw.chance(0.5):
        attributes["axis"] = axis = draw.dim(x)
        shape = (x.shape[axis],)
        if draw.has("block_size") and x.shape[axis] > 2 and draw.chance(0.5):
            attributes["block_size"], shape = 2, resized(x.shape, axis, (x.shape[axis] + 1) // 2)
    scales = draw.numbers(np.resize(draw.shuffled(_SCALES), shape), x.dtype if x.dtype in FLOATS else "float32")
    return scales, zero_point(draw, dtype, shape), attributes


@node("QuantizeLinear")
def quantize(draw: NodeDraw) -> Operands:
    x = draw.of(["float32"])
    scales, points, attributes = _grid(draw, x, draw.choice([*BYTES, *["int16"] * (draw.opset >= 21)]))
    return Operands(x, scales, y_zero_point=draw.optional([points], 0.8), **attributes)


@node("DequantizeLinear")
def dequantize(draw: NodeDraw) -> Operands:
    x = draw.data()
    scales, points, attributes = _grid(draw, x, x.dtype)
    return Operands(x, scales, x_zero_point=OMIT if x.dtype == "int32" else draw.optional([points], 0.8), **attributes)


@node("DynamicQuantizeLinear")
def quantize_dynamically(draw: NodeDraw) -> Operands:
    """Its formula divides by zero for a tensor of zeros."""
    x = draw.data()
    require(bool(x.tensor.any()))
    return Operands(x)


def _small_bytes(draw: NodeDraw, shape: Shape) -> Value:
    dtype = draw.choice(BYTES)
    return draw.numbers(draw.randoms(-_MOST * (dtype == "int8"), _MOST, shape), dtype)


def _small_points(draw: NodeDraw, x: Value, shape: Shape = ()) -> Value:
    return draw.positions(6, shape, x.dtype)


def _factors(draw: NodeDraw) -> tuple[Value, Value, Shape]:
    """With the shape of the second's zero points."""
    rows, inner, columns = draw.integers(3, 1, 4)
    batch = draw.integers(draw.integer(0, 1), 1, 2)
    a, b = _small_bytes(draw, (*batch, rows, inner)), _small_bytes(draw, (inner, columns))
    return a, b, draw.choice([(), (), (columns,)])


def _picture_and_filters(draw: NodeDraw) -> tuple[Value, Value, dict[str, Any]]:
    x = _small_bytes(draw, (1, draw.choice([1, 2, 4]), *draw.integers(draw.integer(1, 2), 2, 5)))
    shape, attributes = filters(draw, x)
    return x, _small_bytes(draw, shape), attributes


@node("MatMulInteger")
def integer_matmul(draw: NodeDraw) -> Operands:
    a, b, shape = _factors(draw)
    return Operands(
        a,
        b,
        a_zero_point=draw.optional([_small_points(draw, a)], 0.6),
        b_zero_point=draw.optional([_small_points(draw, b, shape)], 0.6),
    )


@node("QLinearMatMul")
def quantized_matmul(draw: NodeDraw) -> Operands:
    a, b, shape = _factors(draw)
    scales = {
        "a_scale": draw.choice(_SCALES),
        "b_scale": draw.numbers(np.resize(_SCALES, shape), "float32"),
        "y_scale": 0.7,
    }
    return Operands(a, _small_points(draw, a), b, _small_points(draw, b, shape), _small_points(draw, a), **scales)


@node("ConvInteger")
def integer_convolution(draw: NodeDraw) -> Operands:
    x, w, attributes = _picture_and_filters(draw)
    points = {
        "x_zero_point": _small_points(draw, x),
        "w_zero_point": _small_points(draw, w, draw.near((), w.shape[:1])),
    }
    return Operands(x, w, **{key: draw.optional([one], 0.6) for key, one in points.items()}, **attributes)


@node("QLinearConv")
def quantized_convolution(draw: NodeDraw) -> Operands:
    x, w, attributes = _picture_and_filters(draw)
    shape = draw.choice([(), w.shape[:1]])
    scales = {
        "x_scale": draw.choice(_SCALES),
        "w_scale": draw.numbers(np.resize(_SCALES, shape), "float32"),
        "y_scale": 0.7,
    }
    points, bias = (
        draw.numbers(np.full(shape, 2), w.dtype),
        draw.optional(lambda: draw.positions(50, w.shape[:1], "int32")),
    )
    return Operands(x, _small_points(draw, x), w, points, _small_points(draw, x), **scales, B=bias, **attributes)
