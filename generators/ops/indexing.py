"""Indexing, gathering and scattering."""

import math
from typing import Any

import torch

from generators.catalogue import Args, op
from generators.draw import Draw, Value
from generators.undefined import Arguments, has_repeats, undefined

_WITH_AXES = (1, 2, 2, 3, 4)
_REPEATED = "an element is written twice, in no defined order"


def subscript(draw: Draw, x: Value) -> tuple[Any, ...]:
    if draw.chance(0.12):
        return (draw.mask(x.shape[: draw.integer(1, x.rank)]),)
    count, from_end = draw.integer(1, x.rank), draw.chance(0.2)
    index_shape = draw.shape([1, 1, 2]) if draw.chance(0.45) else None
    items: list[Any] = [...] if from_end else []
    for size in x.shape[-count:] if from_end else x.shape[:count]:
        if draw.chance(0.08):
            items.append(None)
        if index_shape is not None and draw.chance(0.7):
            items.append(draw.indices(size, index_shape, negative=True))
        elif draw.chance(0.3):
            items.append(draw.integer(-size, size - 1))
        else:
            start, stop = (draw.integer(-size - 1, size + 1) if draw.chance(0.5) else None for _ in range(2))
            items.append(slice(start, stop, draw.choice([None, None, 2, 3])))
    return tuple(items)


@op("getitem: []")
def getitem(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    return Args(x, subscript(draw, x))


@op("torch.select")
def select(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    return Args(x, dim, draw.integer(-x.size(dim), x.size(dim) - 1))


@op("torch.narrow")
def narrow(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    start = draw.integer(0, x.size(dim) - 1)
    return Args(x, dim, draw.from_either_end(start, x.size(dim)), draw.integer(0, x.size(dim) - start))


@op("torch.index_select")
def index_select(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.dim(x)
    return Args(x, dim, draw.indices(x.size(dim), draw.shape([1, 1, 1, 0])))


@op("torch.take")
def take(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.indices(math.prod(x.shape), draw.shape([1, 2, 0]), negative=True))


@op("torch.masked_select")
def masked_select(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.mask(draw.broadcastable(x.shape)))


@op("torch.nonzero")
def nonzero(draw: Draw) -> Args:
    return Args(draw.tensor(contents="ties"))


@op("torch.gather")
def gather(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.dim(x)
    shape = tuple(draw.integer(min(size, 1), size) for size in x.shape) if draw.chance(0.5) else x.shape
    return Args(x, dim, draw.indices(x.size(dim), shape))


@op("torch.scatter_add")
def scatter_add(draw: Draw) -> Args:
    x, dim, index = gather(draw).args
    return Args(x, dim, index, draw.like(x, x.shape if draw.chance(0.15) else index.shape))


@op("torch.scatter")
def scatter(draw: Draw) -> Args:
    x, dim, index, source = scatter_add(draw).args
    return Args(x, dim, index, draw.scalar(x) if draw.chance(0.3) else source)


@undefined(_REPEATED, "scatter")
def scatter_repeats(call: Arguments) -> bool:
    return "src" in call and "reduce" not in call and has_repeats(call["index"], call["dim"])


@op("torch.scatter_reduce")
def scatter_reduce(draw: Draw) -> Args:
    arguments = scatter_add(draw).args
    reduce = draw.choice(["sum", "prod", "amax", "amin", "mean"])
    return Args(*arguments, reduce, include_self=draw.optional([False, True], 0.3))


@op("torch.index_copy")
def index_copy(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim, count = draw.dim(x), draw.integer(1, 3)
    shape = tuple(count if axis == dim % x.rank else size for axis, size in enumerate(x.shape))
    return Args(x, dim, draw.indices(x.size(dim), (count,)), draw.like(x, shape))


@undefined(_REPEATED, "index_copy")
def index_copy_repeats(call: Arguments) -> bool:
    return has_repeats(call["index"], 0)


@op("torch.index_add")
def index_add(draw: Draw) -> Args:
    return Args(*index_copy(draw).args, alpha=draw.optional([2, -1], 0.2))


@op("torch.index_fill")
def index_fill(draw: Draw) -> Args:
    x, dim, index = index_select(draw).args
    return Args(x, dim, index, draw.scalar(x))


@op("torch.index_put")
def index_put(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    count, shape = draw.integer(1, x.rank), draw.shape([1, 1, 2])
    if draw.chance(0.2):
        return Args(x, (draw.mask(x.shape[:count]),), draw.like(x, ()), accumulate=draw.flag())
    indices = tuple(draw.indices(size, shape, negative=True) for size in x.shape[:count])
    return Args(x, indices, draw.like(x, draw.broadcastable(shape + x.shape[count:])), accumulate=draw.flag())


@undefined(_REPEATED, "index_put", "_index_put_impl")
def index_put_repeats(call: Arguments) -> bool:
    if call["accumulate"] or call["values"].numel() == 1:
        return False
    positions = torch.arange(call["self"].numel()).reshape(call["self"].shape)
    return has_repeats(torch.ops.aten.index(positions, call["indices"]).flatten(), 0)


@op("F.embedding")
def embedding(draw: Draw) -> Args:
    table = draw.tensor([2])
    return Args(draw.indices(table.shape[0], draw.shape([1, 2, 0])), table, padding_idx=draw.optional([0, -1], 0.2))
