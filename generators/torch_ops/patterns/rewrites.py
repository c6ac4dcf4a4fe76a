"""What onnxscript's rules rewrite in a dynamo export, where the other patterns seldom lead to it."""

from itertools import product

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value, require
from generators.program.program import DType
from generators.torch_ops.patterns.common import batch_norm, bias_for, either_way, heads, in_order, same


@pattern
def default_scaling(draw: Draw) -> None:
    """`(x - mean) / std` or `x * scale + shift`, with numbers that change nothing, or next to nothing."""
    x = draw.tensor()
    for op, number in draw.choice([[("sub", 0), ("div", 1)], [("mul", 1), ("add", 0)]]):
        operand = draw.near(number, number + 1e-6, number - 1e-9, number + 1e-3, 2, probability=0.25)
        x = in_order(draw, op, x, draw.constant(x, operand))


@pattern
def floors_and_ceilings(draw: Draw) -> None:
    """Minima and maxima with constants, which may cross, and mostly for two uses of one tensor."""
    x = draw.tensor()
    for ops in draw.shuffled(list(product(["maximum", "minimum"], repeat=2)))[: draw.choice([2, 2, 2, 1])]:
        bounds = sorted((draw.choice([0, 1, -1, 2, -2, 6, 0.5]) for _ in ops), reverse=ops[0] == "minimum")
        y = x
        for op, bound in zip(ops, draw.near(bounds, bounds[::-1], probability=0.2), strict=True):
            shape = draw.near((), (1,), (1,) * x.rank, (1,) * (x.rank + 1), x.shape[-1:], probability=0.3)
            operands = [y, draw.filled(shape, x.dtype, bound)]
            y = draw.call(op, *draw.near(operands, operands[::-1], probability=0.05))


@pattern
def through_float32(draw: Draw) -> None:
    """One block widens its result, and the next narrows it."""
    x = draw.tensor()
    x = draw.call("to", x, DType(draw.choice(["float16", "bfloat16", "float64"]))) if x.dtype == "float32" else x
    wide = draw.call("to", x, DType(draw.near("float32", "float64", "int32")))
    draw.call("to", wide, DType(draw.choice([x.dtype, "float16"])))


@pattern
def zero_state(draw: Draw) -> None:
    """A state that starts at zero, in a dtype of its own."""
    x = draw.tensor()
    shape = tuple(draw.extent(x, dim) for dim in range(x.rank))
    state = draw.call("new_zeros", x, shape, dtype=DType(draw.choice(["int64", "float16", "bool", "float64"])))
    either_way(draw, "add", x, state)


@pattern
def new_axes(draw: Draw) -> None:
    x = draw.tensor(range(4))
    for _ in range(draw.choice([2, 2, 3])):
        x = draw.call("unsqueeze", x, draw.near(draw.integer(0, x.rank), -1, -x.rank - 1))


@pattern
def coordinates(draw: Draw) -> None:
    """`points.unbind(-1)[1]` and `points.unbind(-1)[0]` are two slices, which become one split."""
    points = draw.tensor([1, 2, 3], (*draw.shape([0, 1, 1, 2]), draw.near(2, 3)))
    dim = draw.near(draw.from_either_end(points.rank - 1, points.rank), 0)
    require(points.size(dim) > 1)
    picked = []
    for index in draw.near((1, 0), (0, 1), probability=0.25):
        parts = list(draw.calls("unbind", points, dim=dim))
        picked.append(parts.pop(index))
        draw.ignore(*parts)
    draw.call(draw.choice(["sub", "mul", "maximum"]), *picked)


@pattern
def folded_batch_product(draw: Draw) -> None:
    """Both operands are reshaped for a product, and the result gets the shape that broadcasting would give it."""
    side = draw.integer(2, 3)
    x = draw.floats([2, 3, 4], draw.choice([(side,) * 4, (side,) * 3, draw.shape([3, 4, 4])]), "ordinary")
    *batch, rows, inner = x.shape
    width = draw.choice([inner, draw.length()])
    shapes: tuple[tuple[int, ...], ...]  # of the two factors, and of the result
    if x.rank == 4 and draw.chance(0.7):
        other = draw.like(x, draw.near((*batch, inner, width), (*batch, width, inner), (*batch[::-1], inner, width)))
        shapes = (-1, rows, inner), (-1, inner, width), (*batch, rows, width)
    elif draw.chance(0.5):
        other = draw.like(x, (inner,))
        shapes = (-1, inner), (inner, 1), (*batch, rows)
    else:
        other = draw.like(x, draw.choice([(1, inner, width), (width, inner)]))
        shapes = (-1, inner), (inner, width), (*batch, rows, width)
    left = draw.call("reshape", x, shapes[0])
    right = other if other.shape == shapes[1] else draw.call("reshape", other, shapes[1])
    draw.call("reshape", draw.call("matmul", left, right), draw.near(shapes[2], shapes[2][::-1]))


def _bias(draw: Draw, x: Value, shape: tuple[int, ...]) -> Value:
    """Often zero, as before training."""
    return draw.filled(shape, x.dtype, draw.near(0, 1e-9, -0.0)) if draw.chance(0.5) else draw.fixed(x, shape)


@pattern
def dense_head(draw: Draw) -> None:
    """A product of matrices with a bias that is still zero, or with a batch norm behind it."""
    x = draw.floats([2], (draw.integer(1, 4), draw.integer(1, 4)), "ordinary")
    width = draw.choice([x.shape[1], draw.integer(1, 4)])
    shape = draw.near((width,), (1, width), (x.shape[0], width), (1,), (), probability=0.25)
    bias = _bias(draw, x, shape)
    if draw.chance(0.5):
        y = draw.call("linear", x, draw.fixed(x, (width, x.shape[1])), bias=bias)
    else:
        scales = {name: draw.optional([2, 0.5, -1, 0], 0.3) for name in ("alpha", "beta")}
        y = draw.call("addmm", bias, x, draw.fixed(x, (x.shape[1], width)), **scales)
    if draw.chance(0.7):
        batch_norm(draw, y)


@pattern
def upsampling_block(draw: Draw) -> None:
    """A transposed convolution has its output channels on the second axis of its weight, group by group."""
    x = draw.floats([4, 3], (draw.integer(1, 2), draw.choice([2, 4, 3]), *draw.integers(draw.integer(1, 2), 2, 4)))
    spatial, channels = x.rank - 2, x.shape[1]
    groups, width = draw.choice([1, *(n for n in (2, 3) if channels % n == 0)]), draw.integer(1, 3)
    weight, shape = draw.fixed(x, (channels, width, *draw.integers(spatial, 1, 3))), (groups * width,)
    bias = draw.optional(lambda: _bias(draw, x, shape), 0.85)
    y = draw.call(f"conv_transpose{spatial}d", x, weight, bias=bias, stride=draw.optional([2]), groups=groups)
    if draw.chance(0.7):
        batch_norm(draw, y)


# From opset 23 on, the next two are fused into one operator each.


@pattern
def llama_norm(draw: Draw) -> None:
    x = draw.floats([3, 2, 1, 4], contents="ordinary")
    wide = x if x.dtype == "float32" else draw.call("to", x, DType("float32"))
    square = draw.call("pow", wide, draw.near(2, 2.00001, 4))
    variance = draw.call("mean", square, dim=draw.near(-1, x.rank - 1, 0), keepdim=True)
    variance = in_order(draw, "add", variance, draw.constant(variance, draw.choice([1e-6, 1e-5, 0.5])))
    y = in_order(draw, "mul", same(draw, wide), draw.call("rsqrt", variance))
    y = y if wide is x else draw.call("to", y, DType(x.dtype))
    either_way(draw, "mul", y, bias_for(draw, y))


@pattern
def rotary_from_angles(draw: Draw) -> None:
    x = heads(draw)
    batch, _, length, width = x.shape
    half = width // 2
    angles = draw.like(x, (draw.choice([batch, 1]), draw.near(length, 1), half), "ordinary")
    angles = draw.call("cat", [angles, same(draw, angles)], dim=-1)
    cos, sin = (draw.call("unsqueeze", draw.call(op, angles), 1) for op in ("cos", "sin"))
    cut = draw.near(half, 1)
    front, back = (draw.call("getitem", x, (..., item)) for item in (slice(cut), slice(cut, None)))
    turned = draw.call("cat", [draw.call("neg", back), front], dim=-1)
    draw.call("add", draw.call("mul", x, cos), draw.call("mul", turned, sin))
