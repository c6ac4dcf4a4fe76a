"""Normalization."""

from generators.catalogue import Args, op
from generators.draw import Draw, Shape, Value

_WITH_CHANNELS = (3, 4, 2, 5)
_EPSILONS = (1e-3, 0.5)


def affine(draw: Draw, x: Value, shape: Shape) -> dict[str, object]:
    weight, bias = (draw.optional(lambda: draw.weight(x, shape), 0.6) for _ in range(2))
    return {"weight": weight, "bias": bias, "eps": draw.optional(_EPSILONS)}


@op("F.layer_norm")
def layer_norm(draw: Draw) -> Args:
    x = draw.tensor([2, 3, 1, 4])
    shape = x.shape[-draw.integer(1, x.rank) :]
    return Args(x, shape, **affine(draw, x, shape))


@op("F.rms_norm")
def rms_norm(draw: Draw) -> Args:
    arguments = layer_norm(draw)
    arguments.kwargs.pop("bias", None)
    return arguments


@op("F.batch_norm")
def batch_norm(draw: Draw) -> Args:
    x = draw.tensor(_WITH_CHANNELS)
    channels = x.shape[1:2]
    return Args(x, draw.weight(x, channels), draw.weight(x, channels, "positive"), **affine(draw, x, channels))


@op("F.instance_norm")
def instance_norm(draw: Draw) -> Args:
    x = draw.tensor([3, 4, 5])
    return Args(x, **affine(draw, x, x.shape[1:2]))


@op("F.group_norm")
def group_norm(draw: Draw) -> Args:
    x = draw.tensor(_WITH_CHANNELS)
    return Args(x, draw.choice([n for n in range(1, 6) if x.shape[1] % n == 0]), **affine(draw, x, x.shape[1:2]))


@op("F.normalize")
def normalize(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, p=draw.optional([1.0, 2.0, 3.0]), dim=draw.optional(lambda: draw.dim(x), 0.8))
