"""Blocks that ONNX Runtime rewrites only when several ops stand exactly so."""

import math
from functools import partial

from generators.catalogue import OMIT, pattern
from generators.grow.draw import Draw, Value
from generators.program.program import DType
from generators.torch_ops.patterns.common import either_way, maybe_activation, sequence, sizes_of
from generators.torch_ops.patterns.transformers import embeddings

_ALL = slice(None)


@pattern
def encoder_attention(draw: Draw) -> None:
    """As BERT was first written, with a mask that is scaled and added. Embeddings are fused only in front of it."""
    x = embeddings(draw) if draw.chance(0.7) else sequence(draw)
    rarely = partial(draw.near, probability=0.06)
    hidden, heads = x.shape[2], draw.choice([2, 2, 1])
    x = draw.call("layer_norm", x, (hidden,), weight=draw.fixed(x, (hidden,)), bias=draw.fixed(x, (hidden,)))

    def project(y: Value) -> Value:
        weight = draw.new((hidden, hidden), x.dtype, "fractions", "parameter")
        return draw.call("add", draw.call("matmul", y, weight), draw.new((hidden,), x.dtype, "ordinary", "parameter"))

    def split(order: tuple[int, ...]) -> Value:
        y = project(x)
        return draw.call("permute", draw.call("reshape", y, (*sizes_of(draw, y, 0, 1), heads, hidden // heads)), order)

    keep = draw.new(x.shape[:2], draw.near("int64", "bool", x.dtype, probability=0.3), "fractions", "input")
    keep = draw.call("to", draw.call("unsqueeze", draw.call("unsqueeze", keep, 1), rarely(2, 3)), DType(x.dtype))
    bias = draw.call("mul", draw.call("sub", 1.0, keep), rarely(-1e4, -100.0, -1.0))
    scores = draw.call("matmul", split((0, 2, 1, 3)), split((0, 2, 3, 1)))
    scores = draw.call("add", draw.call("div", scores, rarely(math.sqrt(hidden // heads), 3.0)), bias)
    y = draw.call("matmul", draw.call("softmax", scores, rarely(3, -1, 2)), split((0, 2, 1, 3)))
    y = draw.call("permute", y, (0, 2, 1, 3))
    draw.call("add", project(draw.call("reshape", y, (*sizes_of(draw, y, 0, 1), hidden))), x)


@pattern
def residual_conv(draw: Draw) -> None:
    """Narrow groups keep a convolution out of the blocked layout, whose own fusions would come first."""
    channels = draw.near(draw.choice([6, 2, 4]), 8)
    x = draw.floats([4], (draw.integer(1, 2), channels, *draw.integers(2, 3, 5)), "ordinary")
    channels, side = x.shape[1], draw.choice([3, 1])
    groups = draw.near(channels or 1, 2, 1, probability=0.3)
    kernel, bias = draw.fixed(x, (channels, channels // groups, side, side)), draw.fixed(x, (channels,))
    y = draw.call("conv2d", x, kernel, bias=draw.near(bias, OMIT), padding=side // 2, groups=groups)
    skip = draw.like(y) if draw.chance(0.3) else x
    maybe_activation(draw, either_way(draw, draw.near("add", "sub"), y, skip), 0.7)


@pattern
def idle_steps(draw: Draw) -> None:
    """What does nothing in this model, though it would in another: a slice past an empty cache, a dropout of 0."""
    x = draw.call("tanh", sequence(draw))  # a slice of an input is never removed
    if draw.chance(0.6):
        new = draw.new((x.shape[1] - draw.near(0, 1),), x.dtype, "ordinary", "input")
        past = draw.call("sub", draw.call("size", x, 1), draw.call("size", new, 0))
        x = draw.call("getitem", x, (_ALL, slice(past, draw.near(None, -1), draw.near(None, 2))))
    y = draw.call("dropout", x, *draw.near((0.0, True), (0.5, False), probability=0.3))
    scale = draw.call("unsqueeze", draw.fixed(y, y.shape[-1:]), draw.choice([0, -2]))
    either_way(draw, draw.choice(["add", "mul"]), y, scale)


@pattern
def leading_tokens(draw: Draw) -> None:
    """As many as a mask keeps. No exporter can fold that count, so the runtime sees the range."""
    x = sequence(draw)
    axis = draw.near(1, -2, -1, probability=0.3)
    kept = draw.call("nonzero", draw.new((x.shape[axis],), "bool", "", "input"))
    count = draw.call("size", draw.call("to", kept, DType(x.dtype)) if draw.chance(0.6) else kept, 0)
    start, step = draw.near((0, 1), (0, 2), (-1, 1), (-2, 2), probability=0.3)
    draw.call("index_select", x, axis, draw.call("arange", start, count, step))
