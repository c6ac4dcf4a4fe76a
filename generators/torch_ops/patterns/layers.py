"""What gets folded into a convolution, a pool or a matrix product."""

from typing import Any

from generators.catalogue import OMIT, pattern
from generators.grow.draw import Draw, Value, require
from generators.torch_ops.patterns.common import batch_norm, bias_for, either_way, in_order, maybe_activation


def _image(draw: Draw) -> Value:
    spatial = draw.choice([2, 2, 2, 1, 3])
    channels = draw.choice([2, 1, 4, 3, 8, 16])  # blocked layouts start at 8 or 16
    shape = (draw.choice([1, 2]), channels, *draw.integers(spatial, 3, 6 if spatial < 3 else 4))
    return draw.floats([4, 3, 5], shape, "ordinary")


def _conv(draw: Draw, x: Value, transposed: bool = False) -> Value:
    require(x.rank <= 5)
    spatial, channels = x.rank - 2, x.shape[1]
    groups = draw.near(1, channels or 1, 2, probability=0.3)
    features = channels if draw.chance(0.5) else groups * draw.integer(1, 3)
    lead = (channels, features // groups) if transposed else (features, channels // groups)
    kernel = draw.near((draw.choice([1, 2, 3]),) * spatial, draw.integers(spatial, 1, 3))
    options = {
        "bias": draw.optional(lambda: draw.near(draw.fixed(x, (features,)), draw.filled((features,), x.dtype, 0)), 0.6),
        "stride": draw.optional([2], 0.25),
        "padding": draw.optional([1] if transposed else [1, 1, 1, "same", "valid"]),
        "dilation": draw.optional([2], 0.1),
        "groups": groups if groups > 1 else OMIT,
    }
    return draw.call(f"conv{'_transpose' * transposed}{spatial}d", x, draw.fixed(x, (*lead, *kernel)), **options)


@pattern
def conv_batch_norm(draw: Draw) -> None:
    maybe_activation(draw, batch_norm(draw, _conv(draw, _image(draw), draw.chance(0.3))))


@pattern
def conv_affine(draw: Draw) -> None:
    x = _image(draw)
    x = either_way(draw, "add", either_way(draw, "mul", x, draw.constant(x, 2)), 1) if draw.chance(0.15) else x
    y = _conv(draw, x, draw.chance(0.1))
    for op in draw.choice([["add"], ["mul"], ["mul", "add"], ["sub"]]):
        y = in_order(draw, op, y, bias_for(draw, y, 1))
    maybe_activation(draw, y, 0.3)


@pattern
def conv_activation(draw: Draw) -> None:
    x = _image(draw)
    y = _conv(draw, x)
    if draw.chance(0.4):  # a residual connection
        y = either_way(draw, "add", y, x if x.shape == y.shape else draw.like(y))
    maybe_activation(draw, y, 1)


@pattern
def conv_then_layout(draw: Draw) -> None:
    """ONNX Runtime keeps a convolution's blocked layout through these."""
    x = _conv(draw, _image(draw))
    pools = [f"{kind}_pool{x.rank - 2}d" for kind in ("max", "avg", "adaptive_avg", "adaptive_max")]
    for _ in range(draw.integer(1, 2)):
        op = draw.choice([*pools, "interpolate", "interpolate", "cat", "mul", "permute", "batch_norm", "mean"])
        x = draw.apply(op, x)


@pattern
def pad_into_window(draw: Draw) -> None:
    x = _image(draw)
    spatial = x.rank - 2
    pads = draw.integers(2 * draw.near(spatial, 1, spatial + 1), draw.near(0, -1), draw.choice([1, 1, 2]))
    options: Any = draw.near(
        {}, {"value": 1.0}, {"value": 0.0}, {"mode": "reflect"}, {"mode": "replicate"}, probability=0.25
    )
    x = draw.call("pad", x, pads, **options)
    x = draw.call("to", x, draw.dtype()) if draw.chance(0.08) else x
    if draw.chance(0.4):
        _conv(draw, x, draw.chance(0.1))
    else:
        draw.apply(f"{draw.choice(['max', 'avg'])}_pool{spatial}d", x)


def _rows(draw: Draw) -> Value:
    shape = (*draw.shape([1, 1, 1, 2, 2, 3, 0]), draw.near(draw.integer(1, 4), 16, 64))
    return (draw.floats if draw.chance(0.8) else draw.tensor)([2, 3, 4, 1], shape, "ordinary")


def _product(draw: Draw, x: Value) -> Value:
    width = draw.near(draw.integer(1, 4), 16, x.shape[-1], probability=0.3)
    if draw.chance(0.35):
        bias = draw.optional(lambda: draw.near(draw.fixed(x, (width,)), draw.filled((width,), x.dtype, 0)), 0.6)
        return draw.call("linear", x, draw.fixed(x, (width, x.shape[-1])), bias=bias)
    shape = draw.near((x.shape[-1], width), x.shape[-1:], (*x.shape[:-2], x.shape[-1], width), probability=0.25)
    return draw.call("matmul", x, draw.fixed(x, shape))


@pattern
def matmul_add(draw: Draw) -> None:
    y = _product(draw, _rows(draw))
    maybe_activation(draw, either_way(draw, draw.near("add", "sub"), y, bias_for(draw, y)))


@pattern
def matmul_batch_norm(draw: Draw) -> None:
    x = _rows(draw)
    y = draw.apply(draw.choice(["addmm", "linear"]), x) if draw.chance(0.3) else _product(draw, x)
    batch_norm(draw, draw.apply(draw.choice(["reshape", "transpose"]), y) if draw.chance(0.3) else y)


@pattern
def matmul_scale(draw: Draw) -> None:
    def scaled(x: Value, probability: float) -> Value:
        factor = draw.constant(x, draw.choice([2, 0.5, 8, -1, 3, 0, 1e-4, 1e4]))
        return in_order(draw, draw.choice(["mul", "div"]), x, factor) if draw.chance(probability) else x

    x = scaled(_rows(draw), 0.4)
    scaled(draw.call("matmul", x, scaled(draw.like(x, (x.shape[-1], *draw.shape([1, 1, 1, 0]))), 0.3)), 0.7)


@pattern
def transpose_into_matmul(draw: Draw) -> None:
    def transposed(x: Value) -> Value:
        batch_last = (*range(1, x.rank - 1), 0, x.rank - 1), (*range(1, x.rank), 0)
        order = draw.near((*range(x.rank - 2), x.rank - 1, x.rank - 2), *batch_last, probability=0.3)
        return draw.call("permute", x, order) if draw.chance(0.85) else draw.apply("permute", x)

    x = transposed(draw.floats([2, 2, 3, 4], contents="ordinary"))
    x = draw.call("to", x, draw.dtype()) if draw.chance(0.08) else x
    batch, width = draw.choice([(), x.shape[:-2]]), draw.length()
    if draw.chance(0.3):
        y = draw.call("matmul", x, draw.call("mT", draw.like(x, (*batch, width, x.shape[-1]))))
    elif draw.chance(0.4):
        y = draw.call("matmul", draw.like(x, draw.choice([(*batch, width, x.shape[-2]), x.shape[-2:-1]])), x)
    else:
        y = draw.call("matmul", x, draw.like(x, draw.choice([(*batch, x.shape[-1], width), x.shape[-1:]])))
    if y.rank > 1 and draw.chance(0.3):
        transposed(y)
    elif draw.chance(0.3):
        draw.call("add", y, bias_for(draw, y))


@pattern
def transpose_into_gemm(draw: Draw) -> None:
    x = draw.call("t", draw.floats([2], contents="ordinary"))
    y = draw.apply(draw.choice(["addmm", "mm", "linear"]), x)
    draw.call("t", y) if draw.chance(0.5) else either_way(draw, "add", y, bias_for(draw, y))


@pattern
def reshaped_matmul(draw: Draw) -> None:
    """Reshapes around a product that only do what broadcasting would, and ones that do more."""
    side = draw.integer(2, 3)
    x = draw.floats([3, 4], draw.choice([(side,) * 3, (side,) * 4, draw.shape([3, 4])]), "ordinary")
    *batch, rows, inner = x.shape
    flat = draw.call("reshape", x, draw.near((-1, rows, inner), (-1, inner), (-1, inner, rows), probability=0.5))
    width = draw.choice([inner, draw.length()])
    other = draw.like(x, draw.choice([(flat.shape[-1], width), (*batch, inner, width), (width, flat.shape[-1])]))
    if other.shape != (flat.shape[-1], width) or draw.chance(0.3):
        other = draw.call(
            "reshape", other, (*draw.choice([(-1,), ()] if other.rank == 2 else [(-1,)]), flat.shape[-1], width)
        )
    draw.call("reshape", draw.call("matmul", flat, other), (*batch, -1, width))
