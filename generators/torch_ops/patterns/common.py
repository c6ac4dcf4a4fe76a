"""Steps that many patterns share."""

from typing import Any

from generators.grow.draw import Draw, Value

ACTIVATIONS = (
    "relu", "relu", "sigmoid", "tanh", "leaky_relu", "hardsigmoid", "clamp", "relu6", "hardtanh", "elu", "selu",
    "softplus", "softsign", "gelu", "hardswish", "silu",
)  # fmt: skip


def either_way(draw: Draw, op: str, x: Value, other: Any) -> Value:
    """For an op whose operands commute."""
    return draw.call(op, other, x) if draw.chance(0.35) else draw.call(op, x, other)


def in_order(draw: Draw, op: str, x: Value, other: Any) -> Value:
    """For an op whose operands do not commute: the other order is a near miss."""
    return draw.call(op, other, x) if draw.chance(0.1) else draw.call(op, x, other)


def about(draw: Draw, x: Value, number: float) -> Any:
    """The constant that a fusion expects, or one that a sloppy match would take for it."""
    return draw.constant(x, draw.near(number, number * 1.0005, number + 1e-6, number + 1, -number, probability=0.1))


def same(draw: Draw, x: Value) -> Value:
    """`x` again, where a pattern reads it twice; as a near miss, another tensor."""
    return draw.new(x.shape, x.dtype, "ordinary") if draw.chance(0.05) else x


def bias_for(draw: Draw, x: Value, axis: int = -1) -> Value:
    """One value for each place along `axis`, or some other shape that broadcasts."""
    if x.rank == 0:
        return draw.fixed(x, draw.choice([(), (1,)]))
    usual = (x.shape[axis], *(1,) * (x.rank - 1 - axis % x.rank))
    padded = (1,) * (x.rank - len(usual)) + usual
    others = [padded, (), (1,), (1,) * x.rank, x.shape, x.shape[-1:], (1, *padded), (*x.shape[:-1], 1), (2, *padded)]
    return draw.fixed(x, draw.near(usual, *others, probability=0.45))


def maybe_activation(draw: Draw, x: Value, probability: float = 0.4) -> Value:
    return draw.apply(draw.choice(ACTIVATIONS), x) if draw.chance(probability) else x


def batch_norm(draw: Draw, x: Value) -> Value:
    mean, variance, weight, bias = (draw.fixed(x, x.shape[1:2], kind) for kind in ("ordinary", "positive") * 2)
    affine = {"weight": weight, "bias": bias} if draw.chance(0.8) else {}
    return draw.call("batch_norm", x, mean, variance, **affine, eps=draw.optional([1e-3, 0.5]))


# No two axes of these have one length, so that it is plain which must change together.


def sequence(draw: Draw) -> Value:
    """Of batch, time and features."""
    return draw.floats([3], (draw.integer(1, 2), draw.choice([5, 3, 6, 7]), draw.choice([4, 8])), "ordinary")


def heads(draw: Draw) -> Value:
    """Of batch, heads, time and features."""
    batch, count = draw.choice([(1, 2), (2, 1), (2, 3), (3, 2)])
    return draw.floats([4], (batch, count, draw.choice([5, 6, 7]), draw.choice([4, 8])), "ordinary")


def sizes_of(draw: Draw, x: Value, *dims: int) -> list[Value]:
    return [draw.call("size", x, dim) for dim in dims]
