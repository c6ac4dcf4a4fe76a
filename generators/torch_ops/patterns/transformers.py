"""Norms, activations and attention written out by hand, which optimizers replace with one fused kernel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value
from generators.program.program import DType
from generators.torch_ops.patterns.common import about, bias_for, either_way, in_order, same, sizes_of


def _hidden(draw: Draw) -> Value:
    shape = (
        *draw.integers(draw.choice([2, 2, 2, 1, 3, 0]), 1, 3),
        draw.near(draw.integer(2, 4), 8, 64, probability=0.2),
    )
    return draw.floats([3, 2, 4, 1], (3, 3, 3) if draw.chance(0.2) else shape, "ordinary")


def _mean(draw: Draw, x: Value, dim: object) -> Value:
    return draw.call("mean", x, dim=draw.near(dim, 0, probability=0.04), keepdim=not draw.chance(0.06))


def _axes(draw: Draw, x: Value) -> object:
    return draw.near(draw.choice([-1, x.rank - 1]), draw.dim(x), (-2, -1), draw.dims(x), probability=0.25)


def _root_mean_square(draw: Draw, x: Value, dim: object) -> Value:
    """`x` over the root of its mean square."""
    square = (
        draw.call("pow", x, draw.near(2, 2.0, 4, 3, probability=0.2)) if draw.chance(0.85) else draw.call("mul", x, x)
    )
    variance = _mean(draw, square, dim)
    variance = either_way(draw, "add", variance, draw.constant(variance, draw.choice([1e-5, 1e-6, 1e-12, 0.5])))
    if draw.chance(0.3):
        return either_way(draw, "mul", same(draw, x), draw.call("rsqrt", variance))
    return in_order(draw, "div", same(draw, x), draw.call("sqrt", variance))


@pattern
def layer_norm(draw: Draw) -> None:
    x = _hidden(draw)
    dim = _axes(draw, x)
    y = _root_mean_square(draw, in_order(draw, "sub", x, _mean(draw, x, dim)), dim)
    for op in draw.near(["mul", "add"], ["mul"], [], probability=0.2):
        y = either_way(draw, op, y, bias_for(draw, y))


@pattern
def rms_norm(draw: Draw) -> None:
    x = _hidden(draw)
    wide = draw.call("to", x, DType("float32")) if x.dtype != "float32" and draw.chance(0.6) else x
    y = _root_mean_square(draw, wide, _axes(draw, x))
    y = y if wide is x else draw.call("to", y, DType(x.dtype))
    either_way(draw, "mul", y, bias_for(draw, y))


def _fused_norm(draw: Draw, x: Value) -> Value:
    shape = x.shape[draw.near(-1, -2, 0, probability=0.2) :]
    affine = {"weight": draw.optional(lambda: draw.fixed(x, shape), 0.9), "eps": draw.optional([1e-12, 0.5])}
    if draw.chance(0.15):
        return draw.call("rms_norm", x, shape, **affine)
    return draw.call("layer_norm", x, shape, **affine, bias=draw.optional(lambda: draw.fixed(x, shape), 0.8))


@pattern
def skip_layer_norm(draw: Draw) -> None:
    x = _hidden(draw)
    y = x
    if draw.chance(0.6):  # a product with a batch of matrices cannot take the bias in, which leaves it to the norm
        y = draw.call("matmul", x, draw.weight(x, (*draw.near(x.shape[:-2], ()), x.shape[-1], x.shape[-1])))
    if y is not x or draw.chance(0.4):
        y = draw.call(
            "add", *draw.shuffled([y, draw.fixed(y, y.shape[-1:]) if draw.chance(0.6) else bias_for(draw, y)])
        )
    skip = draw.near(x.shape, x.shape[1:], (1, *x.shape[1:]), draw.broadcastable(x.shape), probability=0.3)
    _fused_norm(draw, either_way(draw, "add", y, draw.new(skip, x.dtype, "ordinary", "input")))


def embeddings(draw: Draw) -> Value:
    """Of words, positions and often segments."""
    rows, width, dtype = draw.choice([16, 24]), draw.choice([4, 8]), draw.float_dtype()
    batch, length = draw.near(2, 1), draw.near(draw.choice([3, 5]), 1)

    def embedded(ids: Value) -> Value:
        return draw.call("embedding", ids, draw.new((rows, width), dtype, "ordinary", "parameter"))

    def tokens(shape: tuple[int, ...]) -> Value:
        ids = np.reshape(draw.integers(math.prod(shape), 0, rows - 1), shape)
        return draw.given(ids.astype(draw.near("int64", "int32")), "input")

    ids = tokens((batch, length))
    x = embedded(ids)
    if draw.chance(0.85):
        positions = draw.call("unsqueeze", draw.call("arange", draw.call("size", ids, 1)), 0)
        positions = draw.call("expand_as", positions, ids) if draw.chance(0.8) else positions
    else:
        positions = draw.indices(rows, draw.choice([(batch, length), (1, length), (length,)]))
    x = in_order(draw, "add", x, embedded(positions))
    if draw.chance(0.75):
        x = in_order(draw, "add", x, embedded(tokens(draw.near((batch, length), (1, length), (length,)))))
    return x


@pattern
def embedding_layer_norm(draw: Draw) -> None:
    _fused_norm(draw, embeddings(draw))


def _biased(draw: Draw) -> Value:
    x = _hidden(draw)
    return either_way(draw, "add", x, bias_for(draw, x)) if draw.chance(0.3) else x


def _constants(draw: Draw, x: Value) -> Callable[[float], Any]:
    """A formula has so many that a near miss for each in turn would seldom leave all of them right."""
    return partial(about, draw, x) if draw.chance(0.35) else float


def _half_of_x_times(draw: Draw, x: Value, curve: Value, constant: Callable[[float], Any]) -> None:
    """`0.5 * x * (1 + curve)`, in each order of multiplying."""
    factors = [constant(0.5), same(draw, x), either_way(draw, "add", curve, constant(1))]
    first, second, third = draw.shuffled(factors) if draw.chance(0.4) else factors
    y = either_way(draw, "mul", draw.call("mul", first, second), third)
    if draw.chance(0.85):  # not every fusion takes a node that makes an output
        either_way(draw, draw.choice(["add", "mul"]), y, draw.like(y))


@pattern
def gelu_by_erf(draw: Draw) -> None:
    x = _biased(draw)
    constant = _constants(draw, x)
    op, number = draw.near(("div", math.sqrt(2)), ("mul", math.sqrt(0.5)), ("div", 1.4142), probability=0.3)
    _half_of_x_times(draw, x, draw.call("erf", in_order(draw, op, x, constant(number))), constant)


@pattern
def gelu_by_tanh(draw: Draw) -> None:
    x = _biased(draw)
    constant = _constants(draw, x)
    root, small = constant(math.sqrt(2 / math.pi)), constant(0.044715)
    if draw.chance(0.6):
        cube = either_way(draw, "mul", draw.call("pow", x, draw.near(3, 2, 3.0)), small)
        inner = either_way(draw, "mul", either_way(draw, "add", same(draw, x), cube), root)
    else:
        square = either_way(draw, "mul", either_way(draw, "mul", x, small), same(draw, x))
        inner = either_way(draw, "mul", either_way(draw, "mul", x, root), draw.call("add", square, constant(1)))
    _half_of_x_times(draw, x, draw.call("tanh", inner), constant)


@pattern
def bias_activation(draw: Draw) -> None:
    x = _hidden(draw)
    draw.apply(
        draw.choice(["gelu", "gelu", "gelu", "gelu", "softmax", "dropout"]),
        either_way(draw, "add", x, bias_for(draw, x)),
    )


@pattern
def sigmoid_gate(draw: Draw) -> None:
    """Quick GELU, SiLU and SwiGLU."""
    x = _hidden(draw)
    scaled = either_way(draw, "mul", x, draw.constant(x, draw.choice([1.702, 1, -2]))) if draw.chance(0.6) else x
    y = either_way(draw, "mul", same(draw, x), draw.call("sigmoid", scaled))
    if draw.chance(0.4):
        either_way(draw, "mul", y, draw.like(y))


@pattern
def hard_swish(draw: Draw) -> None:
    x = draw.tensor()
    if draw.chance(0.25):
        either_way(draw, "mul", same(draw, x), draw.call("hardsigmoid", x))
        return
    y = draw.call("clamp", either_way(draw, "add", x, about(draw, x, 3)), min=draw.near(0, -1), max=draw.near(6, 5))
    in_order(draw, "div", either_way(draw, "mul", y, same(draw, x)) if draw.chance(0.6) else y, about(draw, x, 6))


@pattern
def softmax_by_hand(draw: Draw) -> None:
    x = _hidden(draw)
    dim = _axes(draw, x)
    x = draw.call("sub", x, draw.call("amax", x, dim=dim, keepdim=True)) if draw.chance(0.5) else x
    powers = draw.call("exp", x)
    draw.call("div", powers, draw.call("sum", powers, dim=dim, keepdim=not draw.chance(0.1)))


def _attend(draw: Draw, query: Value, key: Value, value: Value) -> Value:
    scores, root = draw.call("matmul", query, key), math.sqrt(max(query.shape[-1], 1))
    scores = (
        draw.call("div", scores, about(draw, scores, root)) if draw.chance(0.6) else draw.call("mul", scores, 1 / root)
    )
    shape = draw.choice(
        [scores.shape[-2:], draw.broadcastable(scores.shape), (scores.shape[0], 1, 1, scores.shape[-1])]
    )
    if draw.chance(0.3):
        scores = draw.call("masked_fill", scores, draw.mask(shape), draw.choice([-math.inf, -1e4]))
    elif draw.chance(0.6):
        scores = draw.call("add", scores, draw.like(scores, shape, "ordinary"))
    return draw.call("matmul", draw.call("softmax", scores, draw.near(-1, -2, scores.rank - 1)), value)


def _heads(draw: Draw) -> Value:
    shape = (draw.integer(1, 2), draw.choice([2, 1, 4]), draw.integer(1, 4), draw.near(draw.choice([4, 2, 8]), 64))
    return draw.floats([4], shape, "ordinary")


@pattern
def attention(draw: Draw) -> None:
    query = _heads(draw)
    key, value = (draw.like(query, query.shape, "ordinary") for _ in range(2))
    _attend(draw, query, draw.call("transpose", key, -2, -1), value)


@pattern
def attention_block(draw: Draw) -> None:
    """As in BERT: a norm, three projections split into heads, attention, a projection and a residual."""
    heads, width = draw.choice([2, 1]), draw.near(draw.choice([2, 4]), 16)
    x = _fused_norm(draw, draw.floats([3], (draw.integer(1, 2), draw.choice([3, 5, 1]), heads * width), "ordinary"))
    hidden = x.shape[2]
    batch, length = sizes_of(draw, x, 0, 1) if draw.chance(0.75) else x.shape[:2]

    def project(y: Value) -> Value:
        return draw.call("add", draw.call("matmul", y, draw.fixed(x, (hidden, hidden))), draw.fixed(x, (hidden,)))

    orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
    parts = [draw.call("permute", draw.call("reshape", project(x), (batch, length, heads, -1)), one) for one in orders]
    y = draw.call("permute", _attend(draw, *parts), (0, 2, 1, 3))
    draw.call("add", project(draw.call("reshape", y, (batch, length, hidden))), x)


@pattern
def grouped_attention(draw: Draw) -> None:
    query = _heads(draw)
    batch, heads, length, width = query.shape
    groups = draw.choice([n for n in (1, 2) if heads % n == 0])
    rows, steps = sizes_of(draw, query, 0, 2) if draw.chance(0.75) else (batch, length)

    def repeated() -> Value:
        part = draw.like(query, (batch, groups, length, width), "ordinary")
        part = draw.call("expand", draw.call("unsqueeze", part, 2), (rows, groups, heads // groups, steps, width))
        return draw.call("reshape", part, (rows, heads, steps, width))

    draw.call("scaled_dot_product_attention", query, repeated(), repeated(), is_causal=draw.flag())


@pattern
def rotary_embedding(draw: Draw) -> None:
    x = _heads(draw)
    half = draw.near(x.shape[-1] // 2, 1)
    front, back = (draw.call("getitem", x, (..., item)) for item in (slice(half), slice(half, None)))
    rotated = draw.call("cat", draw.near([draw.call("neg", back), front], [back, front]), dim=-1)
    cos, sin = (draw.like(x, x.shape[-2:], "fractions") for _ in range(2))
    draw.call("add", draw.call("mul", x, cos), draw.call("mul", rotated, sin))
