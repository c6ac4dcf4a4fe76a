"""Activation functions."""

from generators.catalogue import Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import undefined
from generators.grow.draw import Draw


@op("torch.relu F.relu", "torch.sigmoid torch.special.expit", "F.relu6", "F.selu", "F.silu", "F.mish", "F.logsigmoid")
@op("F.hardsigmoid", "F.hardswish", "F.softsign", "F.tanhshrink")
def plain(draw: Draw) -> Args:
    return Args(draw.tensor())


@op("F.elu", "F.celu")
def with_alpha(draw: Draw) -> Args:
    return Args(draw.tensor(), alpha=draw.optional([2.0, 0.5, 0.1]))


@op("F.leaky_relu")
def leaky_relu(draw: Draw) -> Args:
    return Args(draw.tensor(), negative_slope=draw.optional([0.5, 2.0, 0.0, -0.5]))


@op("F.gelu")
def gelu(draw: Draw) -> Args:
    return Args(draw.tensor(), approximate=draw.optional(["tanh", "none"]))


@op("F.softplus")
def softplus(draw: Draw) -> Args:
    return Args(draw.tensor(), beta=draw.optional([2.0, 0.5, 1.0]), threshold=draw.optional([1.0, 5.0, 40.0]))


@op("F.hardtanh")
def hardtanh(draw: Draw) -> Args:
    x = draw.tensor()
    low, high = sorted([draw.scalar(x), draw.scalar(x)])
    return Args(x, min_val=draw.optional([low], 0.6), max_val=draw.optional([high], 0.6))


@op("F.hardshrink", "F.softshrink")
def shrink(draw: Draw) -> Args:
    return Args(draw.tensor(), lambd=draw.optional([1.0, 2.5, 0.0]))


@op("F.threshold")
def threshold(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, *((0, 0) if draw.chance(0.3) else (draw.scalar(x), draw.scalar(x))))


@op("F.prelu")
def prelu(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.weight(x, (x.shape[1],) if x.rank > 1 and draw.chance(0.6) else (1,)))


@op("F.glu")
def glu(draw: Draw) -> Args:
    x = draw.tensor(shape=tuple(2 * size for size in draw.shape([1, 2, 3])))
    return Args(x, dim=draw.optional(lambda: draw.dim(x), 0.7))


@op("torch.softmax F.softmax torch.special.softmax", "F.softmin")
@op("torch.log_softmax F.log_softmax torch.special.log_softmax")
def softmax(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dim(x), dtype=draw.optional(draw.dtype, 0.2))


@op("F.rrelu")
def rrelu(draw: Draw) -> Args:
    return Args(draw.floats(), lower=draw.optional([0.0, 0.25]), upper=draw.optional([0.5, 2.0]))


@op("torch.dropout", "torch.alpha_dropout", "torch.feature_dropout", "torch.feature_alpha_dropout")
@op("torch.native_dropout")
def dropout(draw: Draw) -> Args:
    """Switched off, or dropping nothing."""
    return Args(draw.tensor(), *draw.choice([(0.5, False), (0.0, False), (1.0, False), (0.0, True)]))


@undefined("the bounds cross, which only the in-place form fails to reject", "hardtanh")
def bounds_cross(call: Arguments) -> bool:
    return bool(call["min_val"] > call["max_val"])
