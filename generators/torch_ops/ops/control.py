"""Control flow. What the bodies may and may not do is in `generators/eager/control_flow.py`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from generators.catalogue import OMIT, Args, op
from generators.eager.control_flow import is_dense
from generators.grow.bodies import body, some_steps
from generators.grow.draw import Draw, Value, require
from generators.program.dtypes import FLOATS
from generators.program.program import DType


@op("torch.cond")
def cond(draw: Draw) -> Args:
    operands = _with_others(draw, draw.tensor())
    predicate = _predicate(draw, operands[0])
    count = draw.choice([1, 1, 1, len(operands), 2])
    ending = draw.choice(["like the operand"] * 6 + ["a total", "of two lengths"])
    are_captured = draw.chance(0.15)  # the branches take no arguments, and name the operands themselves

    def branch(is_the_longer: bool, inside: Draw, *parameters: Value) -> Any:
        given = parameters or operands
        results: list[Value] = []
        for i in range(count):
            x = given[i % len(given)]
            y = _next_state(inside, x, given)
            if ending == "a total":
                y = inside.call("sum", y)
            elif ending == "of two lengths" and is_the_longer and y.rank:
                y = inside.call("cat", [y, x])
            results.append(_unshared(inside, y, results))
        return results[0] if count == 1 else tuple(results)

    passed = () if are_captured else operands
    branches = [body(draw, _tensors(passed), partial(branch, flag)) for flag in draw.shuffled([False, True])]
    return Args(predicate, *branches, passed)


@op("torch.while_loop")
def while_loop(draw: Draw) -> Args:
    """A counter always bounds it. The data may end it sooner."""
    states = tuple(_contiguous(draw, x) for x in _with_others(draw, draw.tensor()))
    shape, dtype = draw.near((), (1,)), draw.near("int64", "int32")
    trips = draw.choice([3, 2, 1, 4, 0])
    counts_down = draw.chance(0.25)
    start = draw.given(np.full(shape, trips if counts_down else 0, dtype), "input" if counts_down else None)
    limit = 0 if counts_down else _limit(draw, states[0], np.array(trips, dtype))

    def goes_on(inside: Draw, counter: Value, *now: Value) -> Value:
        count = inside.call("sum", counter) if counter.rank else counter
        in_range = inside.call("gt" if counts_down else "lt", count, limit)
        return inside.call("bitwise_and", in_range, _test_of(inside, now[0])) if inside.chance(0.25) else in_range

    def step(inside: Draw, counter: Value, *now: Value) -> tuple[Value, ...]:
        results = [inside.call("sub" if counts_down else "add", counter, 1)]
        for x in now:
            y = _next_state(inside, _using(inside, x, counter) if inside.chance(0.3) else x, now, like=x)
            results.append(_unshared(inside, y, results))
        return tuple(results)

    carried = (start, *states)
    return Args(body(draw, _tensors(carried), goes_on), body(draw, _tensors(carried), step), carried)


@op("torch._higher_order_ops.scan")
def scan(draw: Draw) -> Args:
    xs = draw.tensor([2, 2, 3, 1])
    dim = draw.optional(lambda: draw.dim(xs), 0.3)
    axis = 0 if dim is OMIT else dim
    require(xs.size(axis))
    sequences = _with_others(draw, xs)
    rows = tuple(one.tensor.select(axis, 0) for one in sequences)
    carries = tuple(draw.new(tuple(rows[0].shape), xs.dtype) for _ in range(draw.choice([1, 1, 2])))

    def combine(inside: Draw, carry: Any, row: Any) -> Any:
        before, given = _several(carry), _several(row)
        results: list[Value] = []
        for state in before:
            mixed = inside.call(inside.choice(["add", "add", "mul", "maximum"]), state, inside.choice(given))
            results.append(_unshared(inside, _next_state(inside, mixed, (*before, *given), like=state), results))
        for _ in range(inside.choice([1, 1, 1, 2])):
            output = some_steps(inside, inside.choice([results[0], results[0], *given]))
            results.append(_unshared(inside, output, results))
        return _one_or_several(results[: len(before)]), _one_or_several(results[len(before) :])

    examples = _one_or_several(_tensors(carries)), _one_or_several(rows)
    arguments = body(draw, examples, combine), _one_or_several(carries), _one_or_several(sequences)
    return Args(*arguments, dim=dim, reverse=draw.optional([True], 0.25))


def _with_others(draw: Draw, x: Value) -> tuple[Value, ...]:
    return (x, draw.new(x.shape, draw.near(x.dtype, draw.dtype().name))) if draw.chance(0.35) else (x,)


def _predicate(draw: Draw, x: Value) -> Value:
    """A flag that is known at export lets an optimizer keep one branch alone."""
    if x.rank and draw.program.may_read_sizes() and draw.chance(0.5):
        axis = draw.dim(x)
        length = draw.call("size", x, axis)
        if draw.chance(0.25):
            return draw.call("eq", draw.call("remainder", length, 2), 0)
        return draw.call(draw.choice(["gt", "le", "eq"]), length, x.size(axis))
    return _test_of(draw, x) if draw.chance(0.5) else draw.new(draw.choice([(), (), (1,)]), "bool")


def _test_of(draw: Draw, x: Value) -> Value:
    if x.dtype == "bool":
        return draw.call(draw.choice(["any", "all"]), x)
    if draw.chance(0.25):
        return draw.call("any", draw.call("gt", x, draw.choice([0, 1])))
    total = draw.call("mean" if x.dtype in FLOATS and draw.chance(0.3) else "sum", x)
    return draw.call(draw.choice(["gt", "lt"]), total, draw.choice([0, 0, 1, 10]))


def _limit(draw: Draw, x: Value, trips: np.ndarray) -> Any:
    kind = draw.choice(["an input", "an input", "a number", "a length"])
    if kind == "a length" and x.rank:
        return draw.extent(x, 0)
    return draw.given(trips, "input") if kind == "an input" else int(trips)


def _using(inside: Draw, x: Value, counter: Value) -> Value:
    """The counter as a number, or as the position of a row that is read or written."""
    if not x.rank or not x.size(0) or inside.chance(0.4):
        return inside.call(inside.choice(["add", "mul"]), x, counter)
    position = inside.call("reshape", inside.call("remainder", counter, inside.extent(x, 0)), (1,))
    row = inside.call("index_select", x, 0, position)
    if counter.dtype == "int64" and inside.chance(0.5):
        return inside.call("index_copy", x, 0, position, inside.call("add", row, row))
    return inside.call("add", x, row)


def _next_state(inside: Draw, x: Value, others: Sequence[Value], like: Value | None = None) -> Value:
    """Whatever the steps make of `x`, brought back to the shape and dtype that it, or `like`, has."""
    like = like or x
    if x.dtype in FLOATS and x.rank and inside.chance(0.2):
        x = inside.call("linear", x, inside.weight(x, (x.size(-1), x.size(-1))))
    if (peers := [one for one in others if one is not x and one.shape == x.shape]) and inside.chance(0.5):
        x = inside.call(inside.choice(["add", "mul"]), x, inside.choice(peers))
    y = some_steps(inside, x)
    if y.shape != like.shape:
        y = inside.call("add", like, inside.call("sum", y) if y.rank else y)
    return y if y.dtype == like.dtype else inside.call("to", y, DType(like.dtype))


def _unshared(inside: Draw, y: Value, results: Sequence[Value]) -> Value:
    """A result may share its memory with nothing else."""
    y = inside.own(_contiguous(inside, y))
    is_shared = any(one.tensor.untyped_storage() is y.tensor.untyped_storage() for one in results)
    return inside.call("clone", y) if is_shared else y


def _contiguous(draw: Draw, x: Value) -> Value:
    x = x if x.tensor.is_contiguous() else draw.call("contiguous", x)
    return x if is_dense(x.tensor) else draw.call("clone", x)


def _tensors(values: Sequence[Value]) -> tuple[Any, ...]:
    return tuple(value.tensor for value in values)


def _several(one_or_more: Any) -> tuple[Value, ...]:
    return one_or_more if isinstance(one_or_more, tuple) else (one_or_more,)


def _one_or_several(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)
