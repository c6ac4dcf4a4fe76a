"""Identities, and chains of casts, bounds and constants that an optimizer shortens."""

from generators.catalogue import OMIT, pattern
from generators.grow.draw import Draw, Value
from generators.torch_ops.patterns.common import about, either_way, in_order, same

_NEUTRAL = (("add", 0), ("sub", 0), ("mul", 1), ("div", 1), ("mul", 0), ("pow", 1), ("mul", -1), ("floor_divide", 1))


def _inner(draw: Draw, x: Value) -> Value:
    """Optimizers leave a node alone that reads an input and makes an output, so give it a neighbour."""
    return draw.apply(draw.choice(["neg", "abs", "relu", "clone", "mul"]), x) if draw.chance(0.5) else x


@pattern
def neutral_operand(draw: Draw) -> None:
    x, (op, number) = _inner(draw, draw.tensor()), draw.choice(_NEUTRAL)
    close = [number + 1e-6, number - 1e-9, number + 1e-12, -0.0]
    operand = draw.constant(x, draw.near(number, *close, probability=0.3))
    y = draw.call(op, operand, x) if draw.chance(0.25) else draw.call(op, x, operand)
    # These make the smallest difference a large one.
    if draw.chance(0.6):
        draw.call(draw.choice(["neg", "reciprocal", "log", "rsqrt", "sign"]), y)


@pattern
def constant_chain(draw: Draw) -> None:
    x = draw.tensor()
    for _ in range(draw.integer(2, 3)):
        x = in_order(draw, draw.choice(["add", "mul", "sub", "div"]), x, draw.constant(x, draw.scalar(x)))


@pattern
def reciprocal_times(draw: Draw) -> None:
    x = draw.tensor()
    one = about(draw, x, 1)
    quotient = draw.call("div", one, x, rounding_mode=OMIT if x.tensor.is_floating_point() else "trunc")
    either_way(draw, "mul", quotient, draw.like(x))


@pattern
def undone(draw: Draw) -> None:
    """An op and its inverse or itself, which cancel for ordinary values alone."""
    x = draw.tensor()
    pairs = ["neg neg", "abs abs", "exp log", "log exp", "sqrt square", "square sqrt", "reciprocal reciprocal"]
    pairs += ["logical_not logical_not", "sqrt reciprocal", "neg abs", "floor ceil", "sigmoid log", "softmax log"]
    for op in draw.choice(pairs).split():
        x = draw.apply(op, x)


@pattern
def with_itself(draw: Draw) -> None:
    x = draw.tensor()
    draw.call(draw.choice(["sub", "div", "mul", "eq", "ne", "ge", "maximum", "add", "logical_xor"]), x, x)


@pattern
def twin_calls(draw: Draw) -> None:
    """Two calls that are the same but for one argument, or not at all, tempt common subexpression elimination."""
    x = draw.tensor()
    if draw.chance(0.5):
        op = draw.choice(["add", "mul", "div", "copysign", "full_like", "pow", "clamp_min"])
        twins = draw.choice([(0.0, -0.0), (1, 1.0), (1, True), (2, 2), (0.1, 0.1 + 1e-9), (0, 0.0), (-1, -2)])
        first, second = (draw.call(op, x, number) for number in twins)
    else:
        op = draw.choice(["softmax", "sum", "leaky_relu", "cumsum", "to", "argmax", "roll", "elu", "zeros_like"])
        first, second = draw.apply(op, x), draw.apply(op, x)
    if draw.chance(0.4):
        draw.call("add", first, second)


@pattern
def bounds_chain(draw: Draw) -> None:
    """Clamps, minima, maxima and relus in a row, with bounds that may cross."""
    x = draw.tensor()
    kinds = draw.choice([["clamp", "relu"], ["maximum", "minimum"], ["clamp", "clamp_min", "clamp_max", "hardtanh"]])
    for _ in range(draw.choice([2, 2, 3])):
        op = draw.near(draw.choice(kinds), "relu", "relu6", "clamp", "maximum")
        low, high = sorted(draw.choice([0, 1, -1, 2, -2, 6, -4, 0.5]) for _ in range(2))
        if op in ("maximum", "minimum"):
            x = either_way(draw, op, x, draw.constant(x, draw.choice([low, high]), tensor=True))
        elif op == "clamp":
            x = draw.call(op, x, **draw.choice([{"min": low, "max": high}] * 3 + [{"min": low}, {"max": high}]))
        else:
            x = draw.apply(op, x)


@pattern
def clipped_activations(draw: Draw) -> None:
    """An activation at the end of one block meets another at the start of the next, in one branch or two."""
    x = draw.tensor()
    first, second = (draw.choice(["relu6", "hardtanh", "hardtanh", "clamp"]) for _ in range(2))
    pairs = [("relu", "relu"), ("relu", second), (first, "relu"), (first, second)]
    for pair in draw.shuffled(pairs)[: draw.choice([2, 2, 1])]:
        y = x
        for op in pair:
            y = draw.apply(op, y)


@pattern
def cast_chain(draw: Draw) -> None:
    x = first = draw.tensor()
    for _ in range(draw.choice([1, 1, 2])):
        x = draw.call("to", x, draw.dtype())
    if draw.chance(0.25):
        x = draw.apply(draw.choice(["neg", "reshape", "transpose", "relu", "add", "eq"]), x)
    x = draw.call("type_as", x, first) if draw.chance(0.6) else draw.call("to", x, draw.dtype())
    _inner(draw, x)


@pattern
def cast_of_constant(draw: Draw) -> None:
    x = draw.tensor()
    filled = draw.apply(draw.choice(["full_like", "new_full", "ones_like", "full"]), x)
    either_way(draw, draw.choice(["add", "mul"]), x, draw.call("to", filled, draw.dtype()))


@pattern
def constant_operands(draw: Draw) -> None:
    """Ops on constants alone are folded at export, by code other than the runtime's."""
    x = draw.tensor()
    folded = draw.fixed(x, x.shape, "")
    for _ in range(draw.integer(1, 2)):
        op = draw.choice(_FOLDED)
        binary = op in ("add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "eq", "lt")
        folded = draw.call(op, folded, draw.fixed(folded, folded.shape, "")) if binary else draw.apply(op, folded)
    if folded.shape == x.shape or folded.rank == 0:
        either_way(draw, "add", x, folded)


_FOLDED = (
    "add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "eq", "lt", "neg", "sqrt", "to", "getitem",
    "getitem", "index_select", "reshape", "transpose", "squeeze", "unsqueeze", "cat", "expand", "prod", "sum",
    "vector_norm", "softmax", "round", "flip", "cumsum", "argmax", "sign", "pad", "narrow",
)  # fmt: skip


@pattern
def negated_condition(draw: Draw) -> None:
    x = draw.tensor()
    mask = draw.call(draw.choice(["gt", "eq", "le", "ne"]), x, draw.operand(x)) if x.dtype != "bool" else x
    negated = draw.call(draw.choice(["logical_not", "bitwise_not"]), mask)
    for _ in range(draw.choice([1, 1, 2])):
        draw.call("where", negated, *draw.shuffled([same(draw, x), draw.operand(x)]))


@pattern
def constant_condition(draw: Draw) -> None:
    x = draw.tensor()
    mask = draw.filled(draw.choice([(), (1,), x.shape, (2, *x.shape)]), "bool", draw.integer(0, 1))
    draw.call("where", mask, x, draw.operand(x)) if draw.chance(0.7) else draw.call("masked_fill", x, mask, 1)


@pattern
def expand_into_binary(draw: Draw) -> None:
    x = draw.apply("expand", draw.tensor(range(4)))
    in_order(draw, draw.choice(["add", "mul", "sub", "eq", "maximum"]), x, draw.like(x, draw.broadcastable(x.shape)))
