"""Arithmetic on a size, and the calls that take one. A size cannot be an output, so one of these always follows."""

from collections.abc import Callable
from typing import Any

from generators.grow.draw import Draw, Value, require

_ARITHMETIC = ("sub", "add", "floor_divide", "floor_divide", "mul", "remainder", "neg", "pow", "sym_min", "sym_max")


def use_size(draw: Draw, x: Value, size: Value) -> Value:
    """Feed `size`, which was read from `x`, to a call that makes a tensor."""
    for _ in range(draw.choice([0, 0, 1, 1, 2])):
        size = _arithmetic(draw, x, size)
    require(size.number is not None and abs(size.number) <= 64)
    return draw.choice(_USES)(draw, x, size)


def divided_up(draw: Draw, size: Value, by: int) -> Value:
    """The ceiling of the quotient, in each way that people write it."""
    way = draw.integer(0, 2)
    if way == 0:
        return draw.call("floor_divide", draw.call("add", size, by - 1), by)
    if way == 1:
        return draw.call("neg", draw.call("floor_divide", draw.call("neg", size), by))
    return draw.call("add", draw.call("floor_divide", draw.call("sub", size, 1), by), 1)


def short_of_a_multiple(draw: Draw, size: Value, of: int) -> Value:
    way = draw.integer(0, 2)
    if way == 0:
        return draw.call("remainder", draw.call("neg", size), of)
    if way == 1:
        return draw.call("remainder", draw.call("sub", of, draw.call("remainder", size, of)), of)
    return draw.call("sub", draw.call("mul", divided_up(draw, size, of), of), size)


def _arithmetic(draw: Draw, x: Value, size: Value) -> Value:
    if draw.chance(0.25):
        return draw.choice([divided_up, short_of_a_multiple])(draw, size, draw.integer(2, 4))
    op = draw.choice(_ARITHMETIC)
    if op == "neg":
        return draw.call(op, size)
    other = draw.call("size", x, draw.dim(x)) if x.rank and draw.chance(0.2) else draw.choice([1, 2, 2, 3, 5, -2])
    return draw.call(op, other, size) if op != "pow" and draw.chance(0.25) else draw.call(op, size, other)


def _as_operand(draw: Draw, x: Value, size: Value) -> Value:
    return draw.call(draw.choice(["add", "mul", "div", "sub", "floor_divide", "remainder", "lt", "clamp_max"]), x, size)


def _as_shape(draw: Draw, x: Value, size: Value) -> Value:
    return draw.call(draw.choice(["reshape", "view"]), x, tuple(draw.shuffled([size, -1, *[1] * draw.integer(0, 1)])))


def _as_bound(draw: Draw, x: Value, size: Value) -> Value:
    item = draw.choice([slice(size), slice(size, None), slice(1, size, 2), size, slice(None, None, size)])
    return draw.call("getitem", x, draw.choice([(item,), (..., item), (slice(None), item)]))


def _as_range(draw: Draw, x: Value, size: Value) -> Value:
    bounds = draw.choice([(size,), (1, size), (0, size, 2), (size, 0, -1), (0, size, 0.5)])
    return draw.call("arange", *bounds, dtype=draw.optional(draw.dtype))


def _in_factory(draw: Draw, x: Value, size: Value) -> Value:
    shape = tuple(draw.shuffled([size, *draw.shape([0, 1])]))
    calls: list[tuple[Any, ...]] = [
        ("zeros", shape), ("ones", shape), ("full", shape, 2), ("full", (2,), size), ("eye", size),
        ("new_zeros", x, shape), ("new_full", x, shape, 3), ("linspace", 0, 1, size), ("full_like", x, size),
        ("scalar_tensor", size),
    ]  # fmt: skip
    return draw.call(*draw.choice(calls), dtype=draw.optional(draw.dtype))


def _as_count(draw: Draw, x: Value, size: Value) -> Value:
    dim, ones = draw.dim(x), (1,) * x.rank
    calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = [
        ("expand", ((size, *(-1,) * x.rank),), {}), ("repeat", ((size, *ones[1:]),), {}),
        ("narrow", (dim, 0, size), {}), ("narrow", (dim, size, 1), {}), ("select", (dim, size), {}),
        ("topk", (size,), {"dim": dim}), ("roll", (size,), {"dims": dim}), ("pad", ((size, 0),), {}),
        ("split", (size,), {"dim": dim}), ("repeat_interleave", (size,), {"dim": dim}), ("tile", ((size,),), {}),
        ("tril", (), {"diagonal": size}), ("unflatten", (dim, (size, -1)), {}), ("interpolate", (), {"size": size}),
        ("adaptive_avg_pool1d", (size,), {}), ("unfold", (dim, size, 1), {}), ("as_strided", ((size,), (1,)), {}),
        ("tensor_split", (size,), {"dim": dim}), ("tensor_split", ([1, size],), {"dim": dim}),
        ("chunk", (size,), {"dim": dim}), ("layer_norm", ((size,),), {}),
    ]  # fmt: skip
    op, args, kwargs = draw.choice(calls)
    return draw.call(op, x, *args, **kwargs)


_USES: list[Callable[[Draw, Value, Value], Value]] = [_as_operand, _as_shape, _as_bound, _as_range, _in_factory]
_USES += [_as_bound, _as_count, _as_count]
