"""Ops that reshape, select, or write at positions."""

import math

import numpy as np

from generators.catalogue import OMIT
from generators.grow.draw import Shape, Value, require, resized
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import WITH_AXES, NodeDraw, Operands

_FIRST_OPSET_WITH_NEGATIVE_INDICES = 11
_LARGEST = 2**63 - 1


def _indices(draw: NodeDraw, length: int, shape: Shape) -> Value:
    require(length or 0 in shape)
    low = -length if draw.opset >= _FIRST_OPSET_WITH_NEGATIVE_INDICES and draw.chance(0.4) else 0
    return draw.numbers(np.floor(draw.randoms(low, length, shape)), draw.choice(["int64", "int64", "int32"]))


def _reduction(draw: NodeDraw) -> str:
    return draw.optional(["add", "mul", "none", *(["max", "min"] if draw.opset >= 18 else [])], 0.7)


@node("Reshape")
def reshape(draw: NodeDraw) -> Operands:
    x = draw.data()
    sizes = draw.shuffled([*x.shape, *[1] * draw.integer(0, 2)]) or [1]
    if len(sizes) > 1 and draw.chance(0.5):
        sizes[:2] = [sizes[0] * sizes[1]]
    if 0 in sizes:
        require(draw.has("allowzero"))
        return Operands(x, shape=tuple(sizes), allowzero=1)
    sizes = [0 if x.shape[axis : axis + 1] == (size,) and draw.chance(0.3) else size for axis, size in enumerate(sizes)]
    if draw.chance(0.4):
        sizes[draw.integer(0, len(sizes) - 1)] = -1
    return Operands(x, shape=tuple(sizes), allowzero=OMIT if 0 in sizes else draw.optional([1]))


@node("Flatten")
def flatten(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    return Operands(x, axis=draw.optional([draw.dim(x), draw.dim(x), x.rank], 0.8))


@node("Squeeze")
def squeeze(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES, tuple(draw.shuffled([1, *draw.integers(draw.integer(0, 3), 1, 3)])))
    ones = draw.shuffled([draw.from_either_end(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1])
    return Operands(x, axes=tuple(ones[: draw.integer(1, 2)]) if ones and draw.chance(0.7) else OMIT)


@node("Unsqueeze")
def unsqueeze(draw: NodeDraw) -> Operands:
    x, count = draw.data(), draw.integer(1, 2)
    rank = x.rank + count
    return Operands(x, axes=tuple(draw.from_either_end(axis, rank) for axis in draw.shuffled(range(rank))[:count]))


@node("Transpose")
def transpose(draw: NodeDraw) -> Operands:
    x = draw.data([1, 2, 2, 3, 3, 4, 5])
    return Operands(x, perm=draw.optional([tuple(draw.shuffled(range(x.rank)))], 0.8))


@node("Expand")
def expand(draw: NodeDraw) -> Operands:
    x = draw.data()
    sizes = [draw.integer(1, 3) if size == 1 else draw.choice([size, 1]) for size in x.shape]
    return Operands(x, shape=tuple(draw.choice([sizes, [2, *sizes], sizes[1:]])) or (1,))


@node("Tile")
def tile(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    return Operands(x, repeats=tuple(draw.choice([1, 1, 2, 2, 3, 1, 2, 0]) for _ in x.shape))


@node("Shape")
def shape_of(draw: NodeDraw) -> Operands:
    return Operands(draw.data(), start=draw.optional(range(-5, 5)), end=draw.optional(range(-5, 5)))


@node("Concat")
def concat(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis = draw.dim(x)
    others = [draw.beside(x, resized(x.shape, axis, draw.choice([1, 2, 3, 0]))) for _ in range(draw.integer(0, 2))]
    return Operands(*draw.shuffled([x, *others]), axis=axis)


@node("Split")
def split(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis, count = draw.dim(x), draw.integer(1, 3)
    length = x.shape[axis]
    if draw.chance(0.5):
        ends = [0, *sorted(draw.integers(count - 1, 0, length)), length]
        return Operands(x, axis=axis, split=tuple(map(int, np.diff(ends))), outputs=count)
    leaves_some_for_the_last = draw.has("num_outputs") and math.ceil(length / count) * (count - 1) < length
    require(length and (length % count == 0 or leaves_some_for_the_last))
    return Operands(x, axis=axis, num_outputs=count, outputs=count)


@node("Slice")
def slicing(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axes = draw.dims(x) if draw.chance(0.7) else OMIT
    lengths = x.shape if axes is OMIT else [x.shape[axis] for axis in axes]

    def end(length: int) -> int:
        return (
            draw.choice([_LARGEST, -_LARGEST, 2**31 - 1]) if draw.chance(0.2) else draw.integer(-length - 2, length + 2)
        )

    steps = draw.optional([tuple(draw.choice([1, 2, -1, -2, 3]) for _ in lengths)], 0.5)
    starts = tuple(end(length) if draw.chance(0.6) else 0 for length in lengths)
    return Operands(x, starts=starts, ends=tuple(map(end, lengths)), axes=axes, steps=steps)


@node("Pad")
def pad(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    mode = draw.optional(["constant", "reflect", "edge", *(["wrap"] if draw.opset >= 19 else [])], 0.7)
    is_constant = mode in (OMIT, "constant")
    require(is_constant or all(x.shape))
    axes = draw.dims(x) if draw.has("axes") and draw.chance(0.4) else OMIT
    lengths = x.shape if axes is OMIT else [x.shape[axis] for axis in axes]
    # The spec does not say whether what is cut off can still be mirrored.
    crops = is_constant and draw.chance(0.25)
    limits = [(-1 if crops and length > 2 else 0, length - 1 if mode == "reflect" else 3) for length in lengths]
    pads = tuple(draw.integer(*limit) if draw.chance(0.6) else 0 for limit in limits * 2)
    return Operands(x, pads=pads, mode=mode, axes=axes, constant_value=draw.optional([1, 2.5, -1]))


@node("CenterCropPad")
def center_crop_pad(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axes = draw.optional([draw.dims(x)], 0.5)
    return Operands(x, shape=draw.integers(x.rank if axes is OMIT else len(axes), 1, 5), axes=axes)


@node("Trilu")
def trilu(draw: NodeDraw) -> Operands:
    return Operands(draw.data([2, 2, 3, 4]), k=draw.optional([1, -1, 0, 2, -2, 6, -6], 0.7))


@node("DepthToSpace SpaceToDepth")
def blocks(draw: NodeDraw) -> Operands:
    size, (channels, height, width) = draw.choice([2, 2, 3, 1]), draw.integers(3, 1, 2)
    is_deep = draw.schema.name == "DepthToSpace"
    shape = (channels * size**2, height, width) if is_deep else (channels, height * size, width * size)
    x = draw.data([4], (draw.integer(1, 2), *shape))
    require(x.shape[1] % size**2 == 0 if is_deep else x.shape[2] % size == x.shape[3] % size == 0)
    return Operands(x, blocksize=size, mode=draw.optional(["CRD", "DCR"], 0.6))


@node("Gather")
def gather(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis = draw.dim(x)
    return Operands(x, _indices(draw, x.shape[axis], draw.shape([0, 1, 1, 2])), axis=axis)


@node("GatherElements")
def gather_elements(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis = draw.dim(x)
    return Operands(x, _indices(draw, x.shape[axis], resized(x.shape, axis, draw.integer(1, 4))), axis=axis)


@node("GatherND")
def gather_nd(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    require(all(x.shape))
    batch = draw.integer(0, x.rank - 1) if draw.has("batch_dims") and draw.chance(0.5) else 0
    lengths = np.array(x.shape[batch : batch + draw.integer(1, x.rank - batch)])
    shape = (*x.shape[:batch], *draw.integers(draw.integer(0, 2), 1, 3), len(lengths))
    indices = np.floor(draw.randoms(draw.choice([0, -1]), 1, shape) * lengths)
    return Operands(x, draw.numbers(indices, "int64"), batch_dims=batch or OMIT)


@node("Scatter ScatterElements")
def scatter_elements(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis, reduction = draw.dim(x), _reduction(draw) if draw.has("reduction") else OMIT
    shape = tuple(draw.integer(1, size) for size in x.shape)
    if reduction in (OMIT, "none"):
        indices = draw.distinct_indices(x.shape[axis], shape, axis)
    else:
        require(x.dtype != "bool")
        indices = _indices(draw, x.shape[axis], shape)
    return Operands(x, indices, draw.beside(x, shape), axis=axis, reduction=reduction)


@node("ScatterND")
def scatter_nd(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    require(all(x.shape))
    depth, reduction = draw.integer(1, x.rank), _reduction(draw) if draw.has("reduction") else OMIT
    places = draw.shuffled(list(np.ndindex(x.shape[:depth]))[:30])[: draw.integer(1, 3)]
    if reduction not in (OMIT, "none"):
        require(x.dtype != "bool")
        places += places[: draw.integer(0, 1)]
    indices = np.array(places) - np.array(x.shape[:depth]) * draw.chance(0.3)
    return Operands(
        x, draw.numbers(indices, "int64"), draw.beside(x, (len(places), *x.shape[depth:])), reduction=reduction
    )


@node("TensorScatter")
def tensor_scatter(draw: NodeDraw) -> Operands:
    x = draw.data([3, 4])
    axis, mode = draw.from_either_end(draw.integer(1, x.rank - 1), x.rank), draw.optional(["circular"])
    count = draw.integer(1, x.shape[axis])
    room = x.shape[axis] - count + 1 if mode is OMIT else x.shape[axis]
    starts = draw.optional(lambda: draw.positions(room, x.shape[:1]), 0.7)
    return Operands(x, draw.beside(x, resized(x.shape, axis, count)), write_indices=starts, axis=axis, mode=mode)


@node("Compress")
def compress(draw: NodeDraw) -> Operands:
    x = draw.data(WITH_AXES)
    axis = draw.optional([draw.dim(x)], 0.7)
    length = math.prod(x.shape) if axis is OMIT else x.shape[axis]
    return Operands(x, draw.new((draw.choice([length, draw.integer(1, length)]),), "bool"), axis=axis)


@node("OneHot")
def one_hot(draw: NodeDraw) -> Operands:
    depth, shape = draw.integer(1, 4), draw.shape([1, 1, 2, 3])
    low, high = (-depth - 1, depth + 1) if draw.opset >= _FIRST_OPSET_WITH_NEGATIVE_INDICES else (0, depth)
    indices = draw.numbers(
        np.floor(draw.randoms(low, high, shape)), draw.choice(["int64", "int64", "int32", "float32"])
    )
    off_and_on = draw.new((2,), draw.dtype_among(draw.schema.inputs[2].dtypes), "ordinary")
    return Operands(indices, off_and_on, depth=depth, axis=draw.optional([draw.dim(indices, 1)], 0.7))


@node("ReverseSequence")
def reverse_sequence(draw: NodeDraw) -> Operands:
    x, time = draw.data([2, 3, 4]), draw.integer(0, 1)
    lengths = draw.integers(x.shape[1 - time], 1, x.shape[time])
    require(lengths)
    return Operands(x, sequence_lens=lengths, time_axis=time, batch_axis=1 - time)


@node("Pack")
def pack(draw: NodeDraw) -> Operands:
    bits = draw.integer(1, 8)
    return Operands(draw.positions(2**bits, draw.shape(WITH_AXES), "uint8"), bits=bits)


@node("Unpack")
def unpack(draw: NodeDraw) -> Operands:
    bits, count = draw.integer(1, 8), draw.integer(1, 9)
    packed = draw.call("Pack", draw.positions(2**bits, (2, count), "uint8"), bits=bits)
    return Operands(packed, count=count, bits=bits, axis=OMIT)
