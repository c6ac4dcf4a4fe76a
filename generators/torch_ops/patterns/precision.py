"""Mixed precision: by hand, and in regions of `torch.autocast`, where PyTorch itself picks the dtype of each op."""

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value
from generators.program.program import DType

_LOWERED = ("matmul", "linear", "linear", "conv1d", "conv2d", "bmm", "addmm", "prelu", "scaled_dot_product_attention")
_WIDENED = ("prod", "mse_loss", "cdist", "avg_pool3d", "grid_sample", "cat", "stack", "index_copy", "trace")
_PLAIN = ("add", "mul", "relu", "softmax", "layer_norm", "sum", "to", "where", "gelu", "einsum", "cumsum")


@pattern
def autocast(draw: Draw) -> None:
    x = draw.floats([2, 2, 3, 4], contents="ordinary")
    with draw.autocast(draw.choice(["float16", "bfloat16"])):
        y = draw.apply(draw.choice(_LOWERED), x)
        for _ in range(draw.choice([0, 1, 1, 2])):
            y = draw.apply(draw.choice(_LOWERED + _WIDENED + _PLAIN), y)
    if draw.chance(0.5):
        draw.apply(draw.choice(_PLAIN), y)


def _norm(draw: Draw, x: Value, dtype: str) -> Value:
    """With weights and statistics of this dtype, whatever that of `x`."""

    def weights(length: int, contents: str = "ordinary") -> Value:
        return draw.new((length,), dtype, contents, "parameter")

    op = draw.choice([*["layer_norm", "batch_norm"] * 2, "group_norm", "instance_norm", "rms_norm"])
    length = x.shape[-1 if op in ("layer_norm", "rms_norm") else 1]
    affine = {"weight": weights(length)} | ({} if op == "rms_norm" else {"bias": weights(length)})
    if op == "batch_norm":
        return draw.call(op, x, weights(length), weights(length, "positive"), **affine)
    required = {"group_norm": [draw.choice([1, length])], "instance_norm": []}.get(op, [(length,)])
    return draw.call(op, x, *required, **affine)


@pattern
def norm_in_float32(draw: Draw) -> None:
    """A model in half precision keeps its norms in float32, with a cast around them or without."""
    x = draw.floats([3, 4], (draw.integer(1, 2), *draw.integers(draw.integer(2, 3), 2, 5)), "ordinary")
    half = draw.near("float16", "bfloat16", probability=0.2) if x.dtype == "float32" else x.dtype
    way = draw.choice(["as it is", "as it is", "cast", "autocast"])
    if way == "autocast":
        with draw.autocast(half):
            _norm(draw, draw.call("linear", x, draw.fixed(x, (4, x.shape[-1]))), "float32")
        return
    x = x if x.dtype == half else draw.call("to", x, DType(half))
    if way == "cast":
        y = draw.call("type_as", _norm(draw, draw.call("to", x, DType("float32")), "float32"), x)
    else:
        y = _norm(draw, x, "float32")
    if draw.chance(0.4):
        draw.call("add", y, x)


@pattern
def softmax_in_float32(draw: Draw) -> None:
    x = draw.floats([2, 3, 4], contents="ordinary")
    x = draw.call("to", x, DType("float16")) if x.dtype == "float32" else x
    weights = draw.call(draw.choice(["softmax", "softmax", "log_softmax"]), x, -1, dtype=DType("float32"))
    draw.call("mul", draw.call("to", weights, DType(x.dtype)), x)
