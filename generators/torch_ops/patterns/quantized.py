"""Ops between quantizers, which ONNX Runtime's QDQ passes turn into integer kernels, and ops on quantized tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from generators.catalogue import pattern
from generators.grow.draw import Draw, Shape, Value, require
from generators.grow.quantized_operands import (
    Grid,
    channel_scales,
    channel_zero_points,
    from_integers,
    grid,
    integers_on,
    quantized_tensor,
    to_integers,
)

# The quantizers around these are dropped, or moved past them.
_MOVES = (
    "transpose", "permute", "reshape", "flatten", "unsqueeze", "squeeze", "getitem", "expand", "index_select", "chunk",
    "max_pool2d", "interpolate", "pad", "amax",
)  # fmt: skip
_ACTIVATIONS = ("relu", "relu6", "hardtanh", "sigmoid", "leaky_relu", "tanh", "hardswish", "hardsigmoid")
_AVERAGES = ("avg_pool2d", "adaptive_avg_pool2d", "mean")


@dataclass(frozen=True)
class _Scheme:
    """How one model is quantized. Both exporters take fake quantization, and only dynamo the integers."""

    draw: Draw
    is_fake: bool
    dtype: str

    def grid(self) -> Grid:
        return grid(self.draw, [self.dtype])

    def rounded(self, x: Value, on: Grid | None = None) -> Value:
        on = on or self.grid()
        if self.is_fake:
            return self.draw.call("fake_quantize_per_tensor_affine", x, on.scale, on.zero_point, on.low, on.high)
        return from_integers(self.draw, to_integers(self.draw, x, on), on)

    def weight(self, shape: Shape, axis: int) -> Value:
        """Of 7 bits, as for a CPU without VNNI, on which sums of wider products saturate."""
        draw, on = self.draw, Grid(self.draw.choice([0.02, 0.0173, 2**-5]), 0, -128, 127, "int8")
        if self.is_fake:
            return self.rounded(draw.new(shape, "float32", "fractions", "parameter"), on)
        integers = integers_on(draw, shape, replace(on, low=-64, high=63))
        if draw.chance(0.5):
            return from_integers(draw, integers, on)
        scales = channel_scales(draw, shape[axis])
        zero_points = channel_zero_points(draw, shape[axis], replace(on, low=0, high=0), "int64")
        return draw.call("dequantize_per_channel", integers, scales, zero_points, axis, *on.bounds)


def _scheme(draw: Draw, x: Value) -> _Scheme:
    require(x.dtype == "float32")
    return _Scheme(draw, draw.chance(0.6), draw.choice(["uint8", "int8"]))


def _between_quantizers(
    draw: Draw, x: Value, work: Callable[[_Scheme, Value], Value], keeps_grid: bool = False, may_clip: bool = False
) -> None:
    scheme = _scheme(draw, x)
    before = scheme.grid()
    y, after = work(scheme, scheme.rounded(x, before)), before if keeps_grid else scheme.grid()
    if may_clip and draw.chance(0.55):
        y = draw.call(draw.choice(["relu", "relu6"]), y)
        # Calibration finds the range of the activation, and the quantizer then clips by itself.
        scale = draw.near(6 / 255, 0.02, 6.1 / 255, probability=0.4)
        after = draw.near(replace(after, scale=scale, zero_point=after.low + draw.near(0, 1)), after, probability=0.2)
    scheme.rounded(y, after)


def _image(draw: Draw) -> Value:
    return draw.floats([4], (draw.integer(1, 2), draw.integer(1, 4), *draw.integers(2, 3, 5)), "ordinary")


@pattern
def qdq_unary(draw: Draw) -> None:
    op = draw.one_of([*_MOVES, *_ACTIVATIONS, *_AVERAGES, "softmax", "clamp"])
    _between_quantizers(draw, _image(draw), lambda _, x: draw.apply(op, x), op in _MOVES and not draw.chance(0.2))


@pattern
def qdq_binary(draw: Draw) -> None:
    def work(scheme: _Scheme, x: Value) -> Value:
        op = draw.one_of(["add", "add", "mul", "cat", "where"])
        other = scheme.rounded(draw.new(x.shape if op == "cat" else draw.broadcastable(x.shape), x.dtype, "ordinary"))
        if op == "cat":
            return draw.call(op, [x, other], dim=draw.dim(x))
        return draw.call(op, draw.mask(x.shape), x, other) if op == "where" else draw.call(op, x, other)

    x = draw.floats([1, 2, 3, 4], contents="ordinary")
    _between_quantizers(draw, x, work, may_clip=True)


@pattern
def qdq_masked_fill(draw: Draw) -> None:
    def work(_: _Scheme, x: Value) -> Value:
        mask, number = draw.mask(draw.broadcastable(x.shape)), draw.choice([0.0, -1.0, 2.5, -1e4, -math.inf])
        return draw.call("masked_fill", x, mask, number) if draw.chance(0.5) else draw.call("where", mask, x, number)

    _between_quantizers(draw, draw.floats([1, 2, 3, 4], contents="ordinary"), work, draw.chance(0.5))


@pattern
def qdq_boundary(draw: Draw) -> None:
    """Where two quantized modules meet, or one meets a module in floats. A move may lie between them."""
    x = _image(draw)
    scheme = _scheme(draw, x)
    on, is_unsigned = scheme.grid(), draw.chance(0.5)
    on = replace(on, zero_point=on.low) if is_unsigned else on  # a relu then does nothing
    first = scheme.rounded(x, on)
    if draw.chance(0.3):
        draw.call("neg", draw.apply(draw.choice(["transpose", "permute", "reshape", "unsqueeze", "max_pool2d"]), first))
        return
    y = draw.call("relu", first) if is_unsigned else first
    y = scheme.rounded(y, draw.near(on, scheme.grid(), probability=0.25))
    if draw.chance(0.15):  # with a second reader, the first pair must stay
        draw.call("add", y, first)
    else:
        draw.call("neg", y)


@pattern
def qdq_layer(draw: Draw) -> None:
    def work(scheme: _Scheme, x: Value) -> Value:
        width = draw.integer(1, 4)
        bias = draw.optional(lambda: draw.new((width,), x.dtype, "ordinary", "parameter"), 0.6)
        if x.rank == 4:
            kernel = scheme.weight((width, x.size(1), *draw.integers(2, 1, 3)), 0)
            options = {"stride": draw.optional([2]), "padding": draw.optional([1]), "dilation": draw.optional([2], 0.1)}
            return draw.call("conv2d", x, kernel, bias=bias, **options)
        if draw.chance(0.3):
            return draw.call("matmul", x, scheme.weight((x.size(-1), width), 1))
        return draw.call("linear", x, scheme.weight((width, x.size(-1)), 0), bias=bias)

    x = _image(draw) if draw.chance(0.5) else draw.floats([2, 3], contents="ordinary")
    _between_quantizers(draw, x, work, may_clip=True)


@pattern
def on_a_quantized_tensor(draw: Draw) -> None:
    """Plain functions that have a kernel for one, as a converted model calls them between its layers."""
    q = quantized_tensor(draw, _image(draw))
    y = draw.apply(draw.one_of([*_MOVES, *_ACTIVATIONS, *_AVERAGES, "view", "select", "clamp"]), q)
    require(y.is_quantized)
    draw.call("dequantize", y)
