"""Branches, loops, functions, sequences and optionals."""

import numpy as np

from generators.catalogue import OMIT
from generators.eager.execution import torch_to_array
from generators.grow.draw import Value, require
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import WITH_AXES, NodeDraw, Operands
from generators.onnx_ops.schemas import FUNCTION
from generators.program.program import DType

_DTYPES = ("float32", "float64", "float16", "int64", "int32")
_KEEP_THE_SHAPE = "Neg Abs Relu Tanh Sigmoid Identity Clip CumSum Softmax Sign"
_ANY = f"{_KEEP_THE_SHAPE} Reshape Transpose ReduceSum Slice Unsqueeze Gather Concat MatMul Pad Tile Where"


def _steps(draw: NodeDraw, x: Value, ops: str = _KEEP_THE_SHAPE, outer: Value | None = None) -> Value:
    """A few ops in a body, which may read a value from around it."""
    for _ in range(draw.choice([1, 1, 2, 0])):
        if draw.chance(0.4):
            x = draw.call(
                draw.choice(["Add", "Sub", "Mul"]), x, outer if outer and draw.chance(0.5) else draw.beside(x)
            )
        else:
            x = draw.apply(draw.existing(ops if draw.chance(0.9) else "If Loop"), x)
    return x


def _example(x: Value) -> np.ndarray:
    return torch_to_array(x.tensor)


@node("If")
def branch(draw: NodeDraw) -> Operands:
    x = draw.of(_DTYPES, WITH_AXES, contents="ordinary")
    count = draw.choice([1, 1, 2])
    ops = _ANY if draw.opset >= 11 and draw.chance(0.2) else _KEEP_THE_SHAPE
    ranks: list[list[int]] = []

    def write() -> list[Value]:
        results = [_steps(draw, x, ops, x) for _ in range(count)]
        ranks.append([result.rank for result in results])
        return results

    branches = [draw.body([], write) for _ in range(2)]
    require(ranks[0] == ranks[1])
    return Operands(*branches, draw.new(draw.choice([(), (), (1,)]), "bool"), outputs=count)


@node("Loop")
def loop(draw: NodeDraw) -> Operands:
    """Nothing says what shape is collected from no trips."""
    x, collects = draw.of(_DTYPES, WITH_AXES, contents="ordinary"), draw.chance(0.4)
    stops_early = draw.opset >= 9 and draw.chance(0.4)

    def write(trip: Value, goes_on: Value, state: Value) -> list[Value]:
        if stops_early:
            goes_on = draw.call("Less", trip, draw.numbers(draw.integer(0, 2), "int64"))
        if draw.chance(0.3) and draw.opset >= 7:
            state = draw.call("Add", state, draw.call("Cast", trip, to=DType(x.dtype)))
        state = _steps(draw, state, outer=x)
        require(state.shape == x.shape)
        return [goes_on, state, *([_steps(draw, state)] if collects else [])]

    body = draw.body([np.array(0, np.int64), np.array(True), _example(x)], write)
    trips = OMIT if stops_early and draw.chance(0.4) else draw.integer(int(collects), 3)
    condition = True if stops_early else draw.optional([True, True, collects], 0.6)
    return Operands(body, x, M=trips, cond=condition, outputs=1 + collects)


@node("Scan")
def scan(draw: NodeDraw) -> Operands:
    require(draw.has("scan_input_axes"))
    x = draw.of(_DTYPES, [2, 2, 3], contents="ordinary")
    require(all(x.shape))
    axis = draw.dim(x) if draw.chance(0.5) else 0
    row = _example(x).take(0, axis)

    def write(state: Value, item: Value) -> list[Value]:
        state = _steps(draw, draw.call("Add", state, item))
        require(state.shape == row.shape)
        return [state, _steps(draw, state)]

    return Operands(
        draw.body([row, row], write),
        draw.beside(x, row.shape),
        x,
        num_scan_inputs=1,
        scan_input_axes=(axis,) if axis else OMIT,
        scan_output_axes=draw.optional([(draw.dim(x),)], 0.3),
        scan_input_directions=draw.optional([(1,)], 0.3),
        scan_output_directions=draw.optional([(1,)], 0.3),
        outputs=2,
    )


@node(FUNCTION)
def function(draw: NodeDraw) -> Operands:
    x = draw.of(_DTYPES, WITH_AXES, contents="ordinary")
    count = draw.choice([1, 1, 2])
    body = draw.body([_example(x)], lambda given: [_steps(draw, given, _ANY) for _ in range(count)])
    return Operands(body, x, outputs=count)


def _sequence(draw: NodeDraw) -> tuple[Value, Value, int]:
    """With one of its tensors, which all have one shape, and their number."""
    x = draw.of(_DTYPES, WITH_AXES)
    items = [x, *(draw.beside(x) for _ in range(draw.integer(1, 2)))]
    return draw.call("SequenceConstruct", *items), x, len(items)


@node("SequenceConstruct")
def construct(draw: NodeDraw) -> Operands:
    x = draw.data()
    return Operands(x, *(draw.beside(x, draw.shape()) for _ in range(draw.integer(0, 2))))


@node("SequenceAt")
def item_at(draw: NodeDraw) -> Operands:
    return Operands(_sequence(draw)[0], position=draw.choice([0, -1]))


@node("SequenceLength")
def length(draw: NodeDraw) -> Operands:
    is_empty = draw.chance(0.3)
    return Operands(
        draw.call("SequenceEmpty", dtype=DType(draw.dtype_among(_DTYPES))) if is_empty else _sequence(draw)[0]
    )


@node("ConcatFromSequence")
def concatenate(draw: NodeDraw) -> Operands:
    (items, x, _), stacks = _sequence(draw), draw.integer(0, 1)
    return Operands(items, axis=draw.dim(x, stacks), new_axis=stacks or OMIT)


@node("SequenceInsert")
def insert(draw: NodeDraw) -> Operands:
    items, x, count = _sequence(draw)
    return Operands(items, draw.beside(x), position=draw.optional(range(-count, count + 1), 0.7))


@node("SequenceErase")
def erase(draw: NodeDraw) -> Operands:
    items, _, count = _sequence(draw)
    return Operands(items, position=draw.optional(range(-count, count), 0.7))


@node("SplitToSequence")
def split_to_sequence(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    require(all(x.shape))
    axis = draw.dim(x)
    first = draw.integer(1, x.shape[axis])
    return Operands(x, axis=axis, split=draw.optional([first, (first, x.shape[axis] - first)], 0.6))


@node("SequenceMap")
def map_over(draw: NodeDraw) -> Operands:
    items, x, _ = _sequence(draw)
    return Operands(draw.body([_example(x)], lambda item: [_steps(draw, item)]), items)


@node("Optional")
def optional(draw: NodeDraw) -> Operands:
    return Operands(input=draw.of(_DTYPES))


@node("OptionalGetElement OptionalHasElement")
def element(draw: NodeDraw) -> Operands:
    return Operands(input=draw.call("Optional", input=draw.of(_DTYPES)))
