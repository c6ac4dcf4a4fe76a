"""Casts, and tensors made after the pattern of another."""

from generators.catalogue import Args, op
from generators.draw import Draw
from generators.undefined import Arguments, fits, undefined


@op("to: .to .type")
def to(draw: Draw) -> Args:
    return Args(draw.tensor(), draw.dtype())


@op(".type_as")
def type_as(draw: Draw) -> Args:
    return Args(draw.tensor(), draw.new(draw.shape(), draw.dtype().name))


@undefined("a float is cast to an integer type that cannot hold it", "copy")
def copy_out_of_range(call: Arguments) -> bool:
    return not fits(call["src"], call["self"].dtype)


@op("torch.zeros_like", "torch.ones_like")
def constant_like(draw: Draw) -> Args:
    return Args(draw.tensor(), dtype=draw.optional(draw.dtype))


@op("torch.full_like")
def full_like(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.scalar(x), dtype=draw.optional(draw.dtype))


@op(".new_zeros", ".new_ones")
def new_constant(draw: Draw) -> Args:
    return Args(draw.tensor(), draw.shape(), dtype=draw.optional(draw.dtype))


@op(".new_full")
def new_full(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.shape(), draw.scalar(x), dtype=draw.optional(draw.dtype))


@undefined("a fill value does not fit the integer type", "full_like", "new_full")
def fill_value_out_of_range(call: Arguments) -> bool:
    return not fits(call["fill_value"], call["dtype"] or call["self"].dtype)
