"""Pairs of ops that post-export simplifiers replace with one."""

from generators.catalogue import pattern
from generators.grow.draw import Draw
from generators.torch_ops.patterns.common import bias_for, either_way, sequence

_REDUCTIONS = ("sum", "mean", "amax", "amin", "prod", "logsumexp")


@pattern
def reduce_then_unsqueeze(draw: Draw) -> None:
    """A reduction that keeps its axis, unless the new axis is another."""
    x = draw.tensor([2, 3, 3, 4])
    axes = draw.shuffled(range(x.rank))[: draw.choice([1, 1, 2])]
    dims = tuple(draw.from_either_end(axis, x.rank) for axis in axes)
    y = draw.call(draw.choice(_REDUCTIONS), x, dim=dims, keepdim=draw.near(False, True))
    for axis in sorted(axes):
        y = draw.call("unsqueeze", y, draw.near(draw.from_either_end(axis, y.rank + 1), 0, -1, probability=0.3))


@pattern
def monotone_then_argmax(draw: Draw) -> None:
    """What keeps the order can be left out. A softmax keeps it only along its own axis."""
    x = draw.floats([2, 3])
    axis = draw.dim(x)
    if draw.chance(0.5):
        y = draw.call(draw.choice(["softmax", "log_softmax"]), x, draw.near(axis, 0, -1, probability=0.4))
    else:
        y = draw.call(draw.near(draw.choice(["exp", "sigmoid", "tanh"]), "relu", "neg", "abs", probability=0.3), x)
    draw.call(draw.near("argmax", "argmin"), y, dim=axis, keepdim=draw.flag())


@pattern
def log_of_softmax(draw: Draw) -> None:
    x = draw.floats([2, 3, 3, 4])
    draw.call("log", draw.call("softmax", x, draw.dim(x)))


@pattern
def nested_cat(draw: Draw) -> None:
    x = draw.tensor([1, 2, 3])
    axis = draw.integer(0, x.rank - 1)
    inner = draw.call("cat", [x, draw.like(x, x.shape)], dim=draw.from_either_end(axis, x.rank))
    parts = draw.shuffled([inner, draw.near(draw.like(inner, inner.shape), inner, probability=0.25)])
    draw.call("cat", parts, dim=draw.near(draw.from_either_end(axis, x.rank), 0, -1, probability=0.3))


@pattern
def ones_in_and_out(draw: Draw) -> None:
    """Each squeeze or unsqueeze renumbers the axes for the next."""
    x = draw.tensor([3, 4], tuple(draw.shuffled([1, 1, draw.choice([2, 3]), *draw.choice([[], [1], [4]])])))
    for _ in range(draw.integer(2, 3)):
        ones = [axis for axis, size in enumerate(x.shape) if size == 1]
        if ones and draw.chance(0.5):
            x = draw.call("squeeze", x, dim=draw.from_either_end(draw.choice(ones), x.rank))
        else:
            x = draw.call("unsqueeze", x, draw.from_either_end(draw.integer(0, x.rank), x.rank + 1))
    draw.call("neg", x)


@pattern
def parallel_projections(draw: Draw) -> None:
    """Three products of one input become one, and a split."""
    x = sequence(draw)
    width = draw.choice([4, 2, 6])
    for _ in range(3):
        y = draw.call("matmul", x, draw.fixed(x, (x.shape[-1], draw.near(width, width + 1))))
        draw.call("tanh", y)


@pattern
def layer_then_constant(draw: Draw) -> None:
    """A product with a constant, or a sum, folds into the weights, as long as it goes by the layer's features."""
    x = draw.floats([2, 2, 3], None, "ordinary")
    features = draw.near(draw.integer(2, 4), x.shape[0], probability=0.3)
    y = draw.call("linear", x, draw.fixed(x, (features, x.shape[-1])), bias=draw.fixed(x, (features,)))
    if draw.chance(0.4):
        y = draw.call("reshape", y, draw.choice([(-1, features), (features, -1), (1, -1, features), (-1,)]))
    either_way(draw, draw.choice(["mul", "add", "mul", "div"]), y, bias_for(draw, y))
