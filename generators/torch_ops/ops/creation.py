"""Casts and factories."""

import math
from typing import Any

from generators.catalogue import Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import fits, of_another_length, otherwise, undefined
from generators.grow.draw import Draw, Value, require


def _shape(draw: Draw, x: Value | None) -> tuple[Any, ...]:
    """Any shape, or one that ends like `x`'s."""
    if x is None or draw.chance(0.25):
        return draw.shape()
    return tuple(draw.extent(x, dim) for dim in range(draw.integer(0, x.rank) // 2, x.rank))


def _length(draw: Draw) -> Any:
    x = draw.at_hand()
    return draw.extent(x, -1) if x and x.rank else draw.choice([*range(1, 9), 0])


@op("to: .to .type")
def to(draw: Draw) -> Args:
    x = draw.tensor()
    if not draw.chance(0.15):
        return Args(x, draw.dtype())
    if draw.chance(0.3):
        return Args(x, draw.new(draw.shape(), draw.dtype().name), copy=draw.flag())
    return Args(x, "cpu", dtype=draw.optional(draw.dtype, 0.6), copy=draw.flag())


@op("torch.as_tensor")
def as_tensor(draw: Draw) -> Args:
    return Args(draw.tensor(), dtype=draw.optional(draw.dtype, 0.7))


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
    x = draw.tensor()
    return Args(x, _shape(draw, x), dtype=draw.optional(draw.dtype))


@op(".new_full")
def new_full(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, _shape(draw, x), draw.scalar(x), dtype=draw.optional(draw.dtype))


@undefined("a fill value does not fit the integer type", "full_like", "new_full")
def fill_value_out_of_range(call: Arguments) -> bool:
    return not fits(call["fill_value"], call.get("dtype") or call["self"].dtype)


@op("torch.fill")
def fill(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.like(x, ()) if draw.chance(0.3) else draw.scalar(x))


@op("torch.zeros", "torch.ones")
def constant(draw: Draw) -> Args:
    return Args(_shape(draw, draw.at_hand()), dtype=draw.optional(draw.dtype))


@op("torch.full")
def full(draw: Draw) -> Args:
    return Args(_shape(draw, draw.at_hand()), draw.near(draw.scalar(), True), dtype=draw.optional(draw.dtype))


@op("torch.scalar_tensor")
def scalar_tensor(draw: Draw) -> Args:
    return Args(draw.scalar(), dtype=draw.optional(draw.dtype))


@undefined("a fill value does not fit the integer type", "full", "scalar_tensor")
def number_out_of_range(call: Arguments) -> bool:
    return (
        "dtype" in call and call["dtype"] is not None and not fits(call.get("fill_value", call.get("s")), call["dtype"])
    )


@op("torch.eye")
def eye(draw: Draw) -> Args:
    return Args(*draw.shape([0, 1]), _length(draw), dtype=draw.optional(draw.dtype))


@op("torch.arange")
def arange(draw: Draw) -> Args:
    length, start = _length(draw), draw.choice([0, 1, -2, 0.5, -1.5, 10])
    step = draw.choice([1, 2, -1, 3, 0.5, -0.25, 1.5, 0.3])
    if isinstance(length, Value) and draw.chance(0.5):
        bounds = draw.choice([(0, length, 2), (start, length), (length, 0, -1), (0, 12, length), (0, length, 0.5)])
        return Args(*bounds, dtype=draw.optional(draw.dtype))
    if isinstance(length, Value) or draw.chance(0.3):
        return Args(length, dtype=draw.optional(draw.dtype))
    if draw.chance(0.3):
        return Args(start, start + length, dtype=draw.optional(draw.dtype))
    return Args(start, start + step * (length - draw.choice([0, 0, 0.5])), step, dtype=draw.optional(draw.dtype))


@undefined("rounding decides the length of a range, or it does not fit its integer type", "arange")
def range_on_an_edge(call: Arguments) -> bool:
    start, end, step = call.get("start", 0), call["end"], call.get("step", 1)
    steps = (end - start) / step
    dtype, last = call.get("dtype"), start + step * max(math.ceil(steps) - 1, 0)
    if dtype is not None and not (fits(start, dtype) and fits(last, dtype)):
        return True
    return bool((step * 1024) % 1 and abs(steps - round(steps)) < 1e-4)


otherwise("arange")(of_another_length)


@op("torch.linspace", "torch.logspace")
def linspace(draw: Draw) -> Args:
    start, end = draw.choice([0, 1, -2, 0.5, -1.5]), draw.choice([1, 4, 0, -3, 2.5, 8])
    return Args(start, end, _length(draw), dtype=draw.optional(draw.dtype))


@undefined("rounding decides which integer a point is cut to", "linspace", "logspace")
def points_on_an_edge(call: Arguments) -> bool:
    dtype = call.get("dtype")
    if dtype is None or dtype.is_floating_point:
        return False
    step = (call["end"] - call["start"]) / max(call["steps"] - 1, 1)
    return "base" in call or bool((step * 1024) % 1) or not (fits(call["start"], dtype) and fits(call["end"], dtype))


@op("torch.hann_window", "torch.hamming_window", "torch.blackman_window", "torch.bartlett_window")
def window(draw: Draw) -> Args:
    return Args(_length(draw), periodic=draw.optional([False, True]), dtype=draw.optional(draw.dtype, 0.3))


@op("torch.tril_indices", "torch.triu_indices")
def triangle_indices(draw: Draw) -> Args:
    return Args(draw.length(), draw.length(), offset=draw.optional([1, -1, 0]))


@op("F.one_hot")
def one_hot(draw: Draw) -> Args:
    x = draw.at_hand() or draw.indices(draw.integer(1, 4), draw.shape())
    require(x.dtype == "int64" and x.tensor.numel() and x.tensor.max() < 64)
    return Args(x, num_classes=draw.optional([int(x.tensor.max()) + 1, int(x.tensor.max()) + 3], 0.7))
