"""Layers that exporters and runtimes fold into each other, as `nn` modules and at every rank."""

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value
from generators.grow.layers import input_like, use
from generators.torch_ops.layers.norms import NORMS
from generators.torch_ops.layers.weighted import conv, linear, rows
from generators.torch_ops.patterns.common import either_way, maybe_activation


def _image(draw: Draw) -> Value:
    spatial = draw.choice([2, 2, 1, 1, 3])
    shape = (draw.integer(1, 3), draw.choice([2, 4, 3, 1, 8]), *draw.integers(spatial, 3, 6 if spatial < 3 else 4))
    return draw.floats([4, 3, 5], shape, "ordinary")


def _normalized(draw: Draw, x: Value, usual: str) -> Value:
    norm = NORMS[draw.near(usual, *NORMS, probability=0.35)]
    return use(draw, norm(draw, x), x)[0]


@pattern
def conv_then_norm(draw: Draw) -> None:
    x = _image(draw)
    layer = conv(draw, x, x.rank - 2, transposed=draw.chance(0.25))
    y = _normalized(draw, use(draw, layer, x)[0], "batch_norm")
    if x.shape == y.shape and draw.chance(0.3):
        y = either_way(draw, "add", y, x)
    maybe_activation(draw, y)


@pattern
def linear_then_norm(draw: Draw) -> None:
    """At rank 3 a batch norm's channels are not the linear layer's features, unless they are moved there."""
    x = rows(draw)
    y = use(draw, linear(draw, x), x)[0]
    if y.rank > 2 and draw.chance(0.3):
        y = draw.call("transpose", y, 1, -1) if draw.chance(0.6) else draw.call("reshape", y, (-1, y.shape[-1]))
    elif x.shape == y.shape and draw.chance(0.5):
        y = either_way(draw, "add", y, x)
    maybe_activation(draw, _normalized(draw, y, draw.choice(["batch_norm", "batch_norm", "layer_norm"])))


@pattern
def norm_then_layer(draw: Draw) -> None:
    """A norm folds into the next layer too, but not across its padding."""
    x = _normalized(draw, _image(draw), "batch_norm")
    x = maybe_activation(draw, x, 0.2)
    use(draw, conv(draw, x, x.rank - 2) if draw.chance(0.7) else linear(draw, x), x)


@pattern
def shared_layer(draw: Draw) -> None:
    """What is folded into one use of the weights must not reach the other."""
    x = _image(draw) if draw.chance(0.65) else rows(draw)
    layer = conv(draw, x, x.rank - 2, draw.chance(0.15)) if x.rank > 2 and draw.chance(0.8) else linear(draw, x)
    y = _normalized(draw, use(draw, layer, x)[0], "batch_norm")
    other = use(draw, layer, draw.choice([x, input_like(draw, x, x.shape), *([y] if y.shape == x.shape else [])]))[0]
    if draw.chance(0.7):
        _normalized(draw, other, "batch_norm")
