"""Ops that make complex tensors and take them apart."""

from generators.catalogue import Args, op
from generators.grow.complex_operands import complex_tensor, real_signal
from generators.grow.draw import Draw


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
