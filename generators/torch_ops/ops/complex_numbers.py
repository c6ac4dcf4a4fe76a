"""Ops that make complex tensors and take them apart."""

from collections.abc import Sequence

from generators.catalogue import Args, op
from generators.grow.complex_operands import complex_tensor, real_signal
from generators.grow.draw import Draw, Shape, Value
from generators.program.dtypes import COMPLEX_OF


def maybe_complex(draw: Draw, ranks: Sequence[int] | None = None, shape: Shape | None = None) -> Value | None:
    """Now and then a complex main operand. Only at a program's start, so that an op in a pattern keeps its own."""
    if not draw.chance(0.15):
        return None
    if earlier := draw.at_hand(lambda one: ranks is None or one.rank in ranks):
        return earlier  # it is offered only once
    return complex_tensor(draw, ranks, shape) if draw.first_dtype(["float32"]) in COMPLEX_OF else None


@op("torch.complex", "torch.polar")
def from_two_parts(draw: Draw) -> Args:
    x = real_signal(draw)
    return Args(x, draw.new(draw.broadcastable(x.shape), x.dtype, "ordinary"))


@op("torch.view_as_complex")
def view_as_complex(draw: Draw) -> Args:
    x = real_signal(draw, shape=(*draw.shape([0, 1, 1, 2, 2, 3]), 2))
    return Args(x if x.shape[-1:] == (2,) else draw.call("stack", [x, draw.like(x, x.shape)], dim=-1))


@op("torch.view_as_real", "torch.real", "torch.imag")
def of_a_complex_tensor(draw: Draw) -> Args:
    return Args(complex_tensor(draw))
