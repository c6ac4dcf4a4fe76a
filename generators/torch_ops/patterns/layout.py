"""Chains of transposes, reshapes, slices and scatters, which optimizers merge, cancel or move."""

import math

import numpy as np

from generators.catalogue import pattern
from generators.grow.draw import Draw, require
from generators.grow.size_arithmetic import use_size
from generators.torch_ops.patterns.common import either_way

_RESHAPES = ("reshape", "reshape", "view", "flatten", "squeeze", "unsqueeze", "unsqueeze", "unflatten", "expand")
# ONNX Runtime pushes a Transpose through these, and has to renumber their axes.
_TRANSPOSABLE = (
    "sum", "mean", "amax", "prod", "argmax", "argmin", "softmax", "log_softmax", "cat", "split", "pad", "getitem",
    "squeeze", "unsqueeze", "tile", "repeat", "add", "mul", "where", "relu", "to", "reshape", "interpolate",
    "max_pool2d", "index_select", "logsumexp", "vector_norm", "clamp", "prelu", "select",
)  # fmt: skip


@pattern
def reshape_chain(draw: Draw) -> None:
    x = draw.tensor(range(5))
    if draw.chance(0.1):  # a zero in a shape means "copy" to ONNX, unless it is told otherwise
        x = draw.call("getitem", x, (..., slice(0)))
    for _ in range(draw.integer(2, 3)):
        x = draw.apply(draw.choice(_RESHAPES), x)


@pattern
def transpose_chain(draw: Draw) -> None:
    x = draw.tensor([2, 3, 3, 4])
    for _ in range(draw.integer(2, 3)):
        x = draw.apply(draw.choice(["permute", "transpose", "mT"]), x)


@pattern
def between_transposes(draw: Draw) -> None:
    x = draw.tensor([3, 4, 4, 2])
    order = draw.shuffled(range(x.rank))
    y = draw.apply(draw.choice(_TRANSPOSABLE), draw.call("permute", x, tuple(order)))
    if y.rank == x.rank and draw.chance(0.7):
        draw.call("permute", y, tuple(order.index(axis) for axis in range(x.rank)))
    elif draw.chance(0.7):
        draw.apply("permute", y)


@pattern
def slice_chain(draw: Draw) -> None:
    x = draw.tensor([1, 2, 2, 3])
    for _ in range(draw.integer(1, 3)):
        axis = draw.integer(0, x.rank - 1)
        length = x.shape[axis]
        start, stop = draw.choice([None, 0, 0, 1, -length, -1]), draw.choice([None, length, length + 3, -1, 2**63 - 1])
        x = draw.call("getitem", x, (*[slice(None)] * axis, slice(start, stop, draw.choice([None, None, 2]))))
        x = draw.call("flip", x, (axis,)) if draw.chance(0.1) else x
    draw.call("mul", x, 2)


@pattern
def slices_as_split(draw: Draw) -> None:
    """Slices or selections that cover an axis become one Split; near misses leave a gap or overlap."""
    x = draw.tensor([1, 2, 3], (*draw.shape([0, 1, 2]), draw.integer(2, 6)))
    axis = draw.near(x.rank - 1, 0, probability=0.3)
    length, lead = x.shape[axis], [slice(None)] * axis
    cut = draw.near(length // 2, draw.integer(0, length), probability=0.3)
    items: list[object] = [slice(draw.choice([0, None]), cut), slice(draw.near(cut, cut + 1, cut - 1), length)]
    if length <= 3 and draw.chance(0.5):
        items = [draw.choice([i, i, i - length, slice(i, i + 1)]) for i in range(length)]
    parts = [draw.call("getitem", x, (*lead, item)) for item in draw.near(items, items[::-1], probability=0.3)]
    if parts and draw.chance(0.4):
        draw.call("cat", [draw.call("neg", parts[-1]), *parts[:-1]], dim=axis)


@pattern
def split_and_join(draw: Draw) -> None:
    x = draw.tensor([1, 2, 3])
    op = draw.choice(["split", "chunk", "unbind", "tensor_split"])
    drawn = draw.arguments(op, x)
    parts = draw.near(parts := draw.calls(op, *drawn.args, **drawn.kwargs), parts[::-1], parts[:1], probability=0.4)
    draw.call("stack" if op == "unbind" else "cat", parts, dim=draw.near(drawn.kwargs.get("dim", 0), 0, -1))


@pattern
def space_to_depth(draw: Draw) -> None:
    x = draw.tensor([4], (1, draw.integer(1, 3), draw.choice([2, 4]), draw.choice([2, 4])))
    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    corners = draw.shuffled(corners) if draw.chance(0.5) else corners
    parts = [draw.call("getitem", x, (..., slice(i, None, 2), slice(j, None, 2))) for i, j in corners]
    draw.call("cat", parts, dim=draw.near(1, 0, -3, 2))


@pattern
def range_as_index(draw: Draw) -> None:
    """A gather along a range is a slice, and a scatter along a whole one a copy."""
    x = draw.tensor([1, 2, 3])
    length = x.shape[0]
    bounds = draw.near(
        (draw.extent(x, 0),), (1, length), (0, length, 2), (length - 1, -1, -1), (-length, 0), probability=0.5
    )
    index = draw.call("arange", *bounds) if draw.chance(0.6) else draw.given(np.arange(length), "constant")
    if draw.chance(0.4):
        draw.call("getitem", x, (index,))
    else:
        draw.call("index_put", x, (index,), draw.like(x, index.shape + x.shape[1:]), accumulate=draw.flag())


@pattern
def shape_of_result(draw: Draw) -> None:
    """Sizes read after other ops are worked out at export, by shape inference."""
    x = draw.tensor([1, 2, 3, 4])
    y = draw.apply(draw.choice(["cat", "getitem", "pad", "repeat", "to", "transpose", "add", "nonzero", "flatten"]), x)
    use_size(draw, y, draw.call("size", y, draw.dim(y)))


@pattern
def reshape_by_sizes(draw: Draw) -> None:
    x = draw.tensor([2, 3, 3, 4])
    sizes = [draw.call("size", x, draw.from_either_end(dim, x.rank)) for dim in range(draw.integer(1, 2))]
    require(math.prod(x.shape))
    if len(sizes) == 2 and draw.chance(0.3):
        sizes = [draw.call("mul", *sizes)]
    source = either_way(draw, "add", x, draw.like(x)) if draw.chance(0.3) else x
    draw.call("reshape", source, tuple(draw.shuffled([*sizes, -1]) if draw.chance(0.4) else [*sizes, -1]))
