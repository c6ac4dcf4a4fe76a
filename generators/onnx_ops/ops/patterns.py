"""Nodes in the shapes that optimizers look for, and near misses of those."""

import math

import numpy as np

from generators.catalogue import OMIT
from generators.grow.draw import Value, require
from generators.onnx_ops.catalogue import pattern
from generators.onnx_ops.draw import WITH_AXES, NodeDraw
from generators.onnx_ops.ops.quantized import BYTES, zero_point
from generators.onnx_ops.ops.windows import filters, window
from generators.program.dtypes import DTYPES
from generators.program.program import DType

_NUMBERS = ("float32", "float32", "float64", "float16", "int32", "int64")
_ACTIVATIONS = "Relu Clip LeakyRelu Sigmoid Tanh HardSigmoid Elu Softplus Selu ThresholdedRelu"
_MOVES = "Reshape Transpose Squeeze Unsqueeze Slice Gather Flatten Expand Tile Pad Concat Split Identity"
_AFTER_A_TRANSPOSE = f"""{_MOVES} Relu Add Mul Where Softmax LogSoftmax Hardmax ArgMax ArgMin ReduceSum ReduceMean
    ReduceMax ReduceProd ReduceL2 Shape MatMul Gemm Cast Resize MaxPool QuantizeLinear PRelu CumSum Clip Mod Sum"""


def _floats(draw: NodeDraw, ranks: tuple[int, ...] = WITH_AXES) -> Value:
    return draw.of([draw.near("float32", "float16", "float64", probability=0.2)], ranks)


def _number(draw: NodeDraw, x: Value, number: float) -> Value:
    return draw.constant(x, number, tensor=True)


def _either_way(draw: NodeDraw, op: str, x: Value, other: Value) -> Value:
    return draw.call(op, *draw.near([x, other], [other, x], probability=0.3))


def _convolution(draw: NodeDraw, x: Value) -> Value:
    shape, attributes = filters(draw, x)
    return draw.call(
        "Conv", x, draw.fixed(x, shape), B=draw.optional(lambda: draw.fixed(x, shape[:1]), 0.5), **attributes
    )


def _normalized(draw: NodeDraw, x: Value) -> Value:
    statistics = [draw.fixed(x, x.shape[1:2], contents) for contents in ("ordinary",) * 3 + ("positive",)]
    return draw.call("BatchNormalization", x, *statistics, epsilon=draw.optional([0.25]))


def _through_bytes(draw: NodeDraw, x: Value, grid: tuple[float, Value] | None = None) -> Value:
    scale, point = grid or (draw.choice([0.25, 0.1, 0.03]), zero_point(draw, draw.choice(BYTES)))
    quantized = draw.call("QuantizeLinear", x, y_scale=scale, y_zero_point=point)
    return draw.call("DequantizeLinear", quantized, x_scale=scale, x_zero_point=point)


@pattern
def convolution_and_more(draw: NodeDraw) -> None:
    y = _convolution(draw, draw.picture(dtypes=["float32"]))
    for _ in range(draw.integer(1, 2)):
        channels = (y.shape[1], *[1] * (y.rank - 2))
        shape = draw.near(channels, (1, *channels), (), y.shape[-1:], y.shape, (1, 1, *channels), probability=0.5)
        step = draw.choice(["Add", "Mul", "normalize", "activate"])
        if step == "normalize":
            y = _normalized(draw, y)
        elif step == "activate":
            y = draw.apply(draw.existing(_ACTIVATIONS), y)
        else:
            y = _either_way(draw, step, y, draw.fixed(y, shape))


@pattern
def pad_and_window(draw: NodeDraw) -> None:
    x = draw.picture(dtypes=["float32"])
    pads = tuple(
        draw.integer(0, 2) if axis % x.rank > 1 else draw.near(0, 1, probability=0.03) for axis in range(2 * x.rank)
    )
    padded = draw.call("Pad", x, pads=pads, mode=draw.near(OMIT, "edge"), constant_value=draw.near(OMIT, 0, 1.5))
    if draw.chance(0.4):
        _convolution(draw, padded)
    else:
        draw.call(
            draw.choice(["MaxPool", "AveragePool"]),
            padded,
            **window(draw, padded),
            count_include_pad=draw.optional([1]),
        )


@pattern
def product_and_more(draw: NodeDraw) -> None:
    x = draw.of([draw.near("float32", *_NUMBERS, probability=0.3)], [2, 2, 3, 1])
    if draw.chance(0.3):
        x = _either_way(draw, "Mul", x, _number(draw, x, 2))
    y = (
        draw.apply("Gemm", x)
        if x.rank == 2 and draw.chance(0.4)
        else draw.call("MatMul", x, draw.fixed(x, (x.shape[-1], 3)))
    )
    step = draw.choice(["Add", "Add", "Sum", "Mul", "Div", "normalize", "activate", "Transpose"])
    if step in ("Add", "Sum"):
        _either_way(
            draw, step, y, draw.fixed(y, draw.choice([y.shape[-1:], draw.broadcastable(y.shape), (2, *y.shape)]))
        )
    elif step in ("Mul", "Div"):
        draw.call(step, y, _number(draw, y, 4))
    elif step == "normalize":
        require(y.rank > 1)
        _normalized(draw, y)
    else:
        draw.apply(draw.existing(_ACTIVATIONS) if step == "activate" else step, y)


@pattern
def between_transposes(draw: NodeDraw) -> None:
    x = draw.of(_NUMBERS, [2, 3, 3, 4, 4])
    order = tuple(draw.shuffled(range(x.rank)))
    y = draw.apply(draw.existing(_AFTER_A_TRANSPOSE), draw.call("Transpose", x, perm=draw.near(order, OMIT)))
    if y.rank == x.rank and draw.chance(0.7):
        draw.call("Transpose", y, perm=tuple(map(int, np.argsort(order))))
    elif y.rank:
        draw.apply("Transpose", y)


@pattern
def moves(draw: NodeDraw) -> None:
    x = draw.of(_NUMBERS, WITH_AXES)
    op = draw.existing(_MOVES)
    for _ in range(draw.integer(2, 3)):
        x = draw.apply(op if draw.chance(0.6) else draw.existing(_MOVES), x)


@pattern
def casts(draw: NodeDraw) -> None:
    x = y = draw.of(DTYPES[:-1], contents=draw.choice(["positive", "fractions", "ordinary"]))
    for dtype in [
        *(draw.choice(DTYPES[:-1]) for _ in range(draw.integer(1, 2))),
        draw.near(x.dtype, "float32", "int64"),
    ]:
        y = draw.call("Cast", y, to=DType(dtype))
    if draw.chance(0.4):
        draw.apply(draw.existing("Shape Neg Identity Abs"), y)


@pattern
def bounds(draw: NodeDraw) -> None:
    x = draw.of(_NUMBERS)
    for _ in range(2):
        op = draw.choice(["Relu", "Clip", "Clip", "Max", "Min"])
        x = (
            _either_way(draw, op, x, _number(draw, x, draw.integer(-2, 6)))
            if op in ("Max", "Min")
            else draw.apply(op, x)
        )


@pattern
def neutral_arithmetic(draw: NodeDraw) -> None:
    x = draw.call("Neg", draw.of(_NUMBERS, contents="ordinary"))
    op = draw.choice(["Add", "Sub", "Mul", "Div", "Pow"])
    y = draw.call(op, x, _number(draw, x, int(op not in ("Add", "Sub"))))
    if draw.chance(0.7):
        draw.call("Abs", y)


@pattern
def reciprocal_product(draw: NodeDraw) -> None:
    x = draw.of(_NUMBERS, contents="positive")
    _either_way(
        draw, "Mul", draw.call("Div", _number(draw, x, draw.near(1, 2)), x), draw.beside(x, draw.broadcastable(x.shape))
    )


@pattern
def negated_condition(draw: NodeDraw) -> None:
    x = draw.of([*_NUMBERS, "bool"])
    negated = draw.call("Not", draw.new(draw.broadcastable(x.shape), "bool"))
    for _ in range(draw.integer(1, 2)):
        x = draw.call("Where", negated, *draw.shuffled([x, negated if x.dtype == "bool" else draw.beside(x)]))


@pattern
def written_out_normalization(draw: NodeDraw) -> None:
    x = _floats(draw, (2, 3, 3))
    require(all(x.shape))
    if draw.chance(0.3):
        x = draw.call("Add", x, draw.beside(x, draw.broadcastable(x.shape)))
    axes = draw.near((x.rank - 1,), (0,), tuple(range(1, x.rank)), draw.dims(x), probability=0.3)
    centred = draw.call("Sub", x, draw.call("ReduceMean", x, axes=axes)) if draw.chance(0.6) else x
    squares = draw.call("Pow", centred, _number(draw, x, draw.near(2, 4)))
    variance = draw.call("ReduceMean", squares, axes=draw.near(axes, (0,)))
    y = draw.call("Div", centred, draw.call("Sqrt", draw.call("Add", variance, _number(draw, x, 0.01))))
    for op in ["Mul", "Add"][: draw.integer(0, 2)]:
        y = _either_way(draw, op, y, draw.fixed(x, draw.near(x.shape[-1:], (), x.shape[-2:], probability=0.3)))


@pattern
def written_out_activation(draw: NodeDraw) -> None:
    x = _floats(draw)
    if draw.chance(0.4):
        x = _either_way(draw, "Add", x, draw.fixed(x, draw.near(x.shape[-1:], (1,), x.shape)))
    if draw.chance(0.4):
        scaled = draw.call("Mul", x, _number(draw, x, 1.702)) if draw.chance(0.6) else x
        _either_way(draw, "Mul", x, draw.call(draw.near("Sigmoid", "HardSigmoid"), scaled))
        return
    error = draw.call("Erf", draw.call("Div", x, _number(draw, x, draw.near(math.sqrt(2), 1.5))))
    product = _either_way(draw, "Mul", x, _either_way(draw, "Add", error, _number(draw, x, draw.near(1, 2))))
    _either_way(draw, "Mul", product, _number(draw, x, draw.near(0.5, 0.25)))


@pattern
def computed_shape(draw: NodeDraw) -> None:
    x = draw.of(_NUMBERS, [2, 3, 4])
    require(all(x.shape))
    shape = draw.call("Shape", x)
    sizes = [
        draw.call("Gather", shape, indices=axis) for axis in draw.shuffled(range(x.rank))[: draw.integer(1, x.rank - 1)]
    ]
    parts = [*(draw.call("Unsqueeze", size, axes=(0,)) for size in sizes), draw.given(np.array([-1]), "constant")]
    draw.call("Reshape", x, draw.call("Concat", *draw.shuffled(parts), axis=0))


@pattern
def parts_of_one_tensor(draw: NodeDraw) -> None:
    x = draw.of(_NUMBERS, WITH_AXES, draw.integers(draw.integer(1, 3), 2, 3))
    axis = draw.dim(x)
    require(x.shape[axis] < 5)
    for position in draw.near(range(x.shape[axis]), draw.integers(2, 0, x.shape[axis] - 1), probability=0.2):
        if draw.chance(0.6):
            draw.call("Gather", x, indices=draw.near(position, (position,), probability=0.3), axis=axis)
        else:
            draw.call("Slice", x, starts=(position,), ends=(position + 1,), axes=(axis,))


@pattern
def nearly_common_nodes(draw: NodeDraw) -> None:
    x = _floats(draw, (2, 3))
    op = draw.existing(
        "LeakyRelu Softmax ReduceSum ArgMax Transpose Cast Clip TopK Flatten Pad Split HardSigmoid Dropout"
    )
    for _ in range(2):
        draw.call("Identity", draw.apply(op, x))


@pattern
def between_quantizers(draw: NodeDraw) -> None:
    x = draw.picture(2, ["float32"]) if draw.chance(0.5) else draw.of(["float32"], WITH_AXES)
    grid = (draw.choice([0.25, 0.1]), zero_point(draw, draw.choice(BYTES)))
    y = _through_bytes(draw, x, grid)
    op = draw.existing(
        f"{_MOVES} {_ACTIVATIONS} Add Mul MaxPool AveragePool GlobalAveragePool Softmax Resize TopK ReduceMax"
    )
    if op in ("Add", "Mul"):
        y = draw.call(op, y, _through_bytes(draw, draw.beside(x, draw.broadcastable(x.shape))))
    elif draw.chance(0.85):
        y = draw.apply(op, y)
    _through_bytes(draw, y, grid if draw.chance(0.6) else None)


@pattern
def activation_and_quantizer(draw: NodeDraw) -> None:
    _through_bytes(draw, draw.apply(draw.choice(["Relu", "Clip"]), draw.of(["float32"])))


@pattern
def quantized_weights(draw: NodeDraw) -> None:
    x = draw.of(["float32"], [2, 2, 3])
    columns, dtype = draw.integer(1, 4), draw.choice(BYTES)
    weights = draw.given(draw.randoms(0, 20, (x.shape[-1], columns)).astype(dtype), "constant")
    axis = draw.optional([0, 1]) if draw.opset >= 13 else OMIT
    shape = () if axis is OMIT else (weights.shape[axis],)
    scales, points = (
        draw.fixed(x, shape, "fractions"),
        draw.given(np.full(shape, draw.choice([0, 3]), dtype), "constant"),
    )
    dequantized = draw.call("DequantizeLinear", weights, scales, x_zero_point=points, axis=axis)
    y = draw.call(
        "Gemm" if x.rank == 2 and draw.opset >= 11 and draw.chance(0.4) else "MatMul",
        _through_bytes(draw, x),
        dequantized,
    )
    if draw.chance(0.6):
        _through_bytes(draw, y)
