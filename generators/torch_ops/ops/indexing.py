"""Indexing, gathering and scattering."""

import math
from typing import Any

import numpy as np
import torch

from generators.catalogue import OMIT, Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.execution import Rejected
from generators.eager.undefined import anything, corrupts_memory, has_repeats, otherwise, undefined
from generators.grow.draw import Draw, Value, resized
from generators.program.program import map_atoms
from generators.torch_ops.ops.complex_numbers import maybe_complex

_WITH_AXES = (1, 2, 2, 3, 4)
_REPEATED = "an element is written twice, in no defined order"


def subscript(draw: Draw, x: Value) -> tuple[Any, ...]:
    if x.rank == 0 or draw.chance(0.03):
        return draw.choice([(...,), (None,), (..., None), (draw.mask(()),)])
    if draw.chance(0.25):
        first = draw.integer(0, x.rank - 1) if draw.chance(0.5) else 0
        last = x.rank if draw.chance(0.4) else draw.integer(first + 1, x.rank)
        return (*[slice(None)] * first, draw.mask(x.shape[first:last]))
    if x.rank > 2 and draw.chance(0.25):  # indices that lie apart put their axes first
        shape = draw.shape([1, 1, 2])
        return (_index(draw, x.shape[0], shape), slice(None), _index(draw, x.shape[2], shape))
    count, from_end = draw.integer(1, x.rank), draw.chance(0.2)
    index_shape = draw.shape([1, 1, 2]) if draw.chance(0.45) else None
    items: list[Any] = [...] if from_end else []
    for size in x.shape[-count:] if from_end else x.shape[:count]:
        if draw.chance(0.08):
            items.append(None)
        if index_shape is not None and draw.chance(0.7):
            items.append(_index(draw, size, index_shape))
        elif draw.chance(0.3):
            items.append(draw.integer(-size, size - 1))
        else:
            start, stop = (draw.integer(-size - 1, size + 1) if draw.chance(0.5) else None for _ in range(2))
            items.append(slice(start, stop, draw.choice([None, None, 2, 3])))
    return tuple(items)


def _index(draw: Draw, size: int, shape: tuple[int, ...]) -> Any:
    if draw.chance(0.1):
        return draw.mask((size,))
    if len(shape) == 1 and draw.chance(0.15):
        return list(draw.integers(shape[0], -size, size - 1))
    if len(shape) == 1 and shape[0] <= size and draw.chance(0.3):
        return draw.distinct_indices(size, shape)
    return draw.indices(size, draw.broadcastable(shape), negative=True)


@op("getitem: []")
def getitem(draw: Draw) -> Args:
    x = draw.tensor((*_WITH_AXES, 3, 4, 0))
    return Args(x, subscript(draw, x))


@op("setitem: []=")
def setitem(draw: Draw) -> Args:
    x = draw.writable((*_WITH_AXES, 3, 4, 0))
    index = subscript(draw, x)
    if draw.chance(0.3):
        return Args(x, index, draw.scalar(x))
    try:
        shape = tuple(x.tensor[map_atoms(index, lambda atom: getattr(atom, "tensor", atom))].shape)
    except (IndexError, RuntimeError) as error:
        raise Rejected(str(error)) from error
    return Args(x, index, draw.like(x, (1, *shape) if draw.chance(0.05) else draw.broadcastable(shape)))


@op("torch.select_scatter")
def select_scatter(draw: Draw) -> Args:
    x, dim, index = select(draw).args
    return Args(x, draw.like(x, tuple(x.tensor.select(dim, index).shape)), dim, index)


@op("torch.slice_scatter")
def slice_scatter(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.optional(lambda: draw.dim(x), 0.7)
    axis = 0 if dim is OMIT else dim
    start, end = (draw.optional(lambda: draw.integer(-x.size(axis) - 1, x.size(axis) + 1)) for _ in range(2))
    step = draw.optional([2, 1, 3], 0.3)
    chosen = range(x.size(axis))[slice(*(None if part is OMIT else part for part in (start, end, step)))]
    return Args(x, draw.like(x, resized(x.shape, axis, len(chosen))), dim=dim, start=start, end=end, step=step)


@op("torch.diagonal_scatter")
def diagonal_scatter(draw: Draw) -> Args:
    x, offset = draw.tensor([2, 2, 3]), draw.choice([0, 1, -1])
    return Args(x, draw.like(x, tuple(x.tensor.diagonal(offset).shape)), offset=offset or OMIT)


@op("torch.masked_scatter")
def masked_scatter(draw: Draw) -> Args:
    x = draw.tensor()
    shape = draw.choice([x.shape, (math.prod(x.shape) + 2,)])
    return Args(x, draw.mask(draw.broadcastable(x.shape)), draw.like(x, shape))


@op("torch.select torch.select_copy")
def select(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    return Args(x, dim, draw.integer(-x.size(dim), x.size(dim) - 1))


@op("torch.narrow torch.narrow_copy")
def narrow(draw: Draw) -> Args:
    x = maybe_complex(draw, _WITH_AXES) or draw.tensor(_WITH_AXES)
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
    return Args(draw.tensor(contents="ties"), as_tuple=draw.optional([True], 0.3))


@op("torch.argwhere", "where_indices: torch.where!")
def argwhere(draw: Draw) -> Args:
    return Args(draw.tensor(contents="ties"))


@op("torch.take_along_dim")
def take_along_dim(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    dim = draw.dim(x)
    return Args(x, draw.indices(x.size(dim), resized(x.shape, dim, draw.length())), dim=draw.optional([dim], 0.8))


@op("torch.put")
def put(draw: Draw) -> Args:
    x, index = take(draw).args
    return Args(x, index, draw.like(x, index.shape), accumulate=draw.flag())


@undefined(_REPEATED, "put")
def put_repeats(call: Arguments) -> bool:
    return not call["accumulate"] and has_repeats(call["index"].flatten() % max(call["self"].numel(), 1), 0)


@op("torch.gather")
def gather(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.dim(x)
    shape = tuple(draw.integer(min(size, 1), size) for size in x.shape) if draw.chance(0.5) else x.shape
    if x.rank < 2 and draw.chance(0.25):  # a 0-d tensor passes for a vector, on either side
        return Args(x, dim, draw.indices(x.size(dim), () if x.rank else (1,)))
    if x.rank and draw.chance(0.3):
        return Args(x, dim, draw.distinct_indices(x.size(dim), shape, dim))
    return Args(x, dim, draw.indices(x.size(dim), resized(shape, dim, draw.length()) if draw.chance(0.2) else shape))


@op("torch.scatter_add")
def scatter_add(draw: Draw) -> Args:
    x, dim, index = gather(draw).args
    return Args(x, dim, index, draw.like(x, x.shape if draw.chance(0.15) else index.shape))


@op("torch.scatter")
def scatter(draw: Draw) -> Args:
    x, dim, index, source = scatter_add(draw).args
    reduce = draw.optional(["add", "multiply"], 0.15)
    return Args(x, dim, index, draw.scalar(x) if draw.chance(0.3) else source, reduce=reduce)


@undefined(_REPEATED, "scatter")
def scatter_repeats(call: Arguments) -> bool:
    return "src" in call and "reduce" not in call and has_repeats(call["index"], call["dim"])


@otherwise("scatter")
def scatter_otherwise(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
    writes = torch.zeros(result.shape).scatter_add(call["dim"], call["index"], torch.ones(call["index"].shape))
    return anything(result, writes > 1, seed)


@op("torch.scatter_reduce")
def scatter_reduce(draw: Draw) -> Args:
    arguments = scatter_add(draw).args
    reduce = draw.choice(["sum", "prod", "amax", "amin", "mean"])
    return Args(*arguments, reduce, include_self=draw.optional([False, False, False, True], 0.7))


@op("torch.index_copy")
def index_copy(draw: Draw) -> Args:
    x = draw.tensor((*_WITH_AXES, 0))
    dim, count = draw.dim(x), draw.integer(1, 3) if x.rank else 1
    return Args(x, dim, draw.indices(x.size(dim), (count,)), draw.like(x, resized(x.shape, dim, count)))


@undefined(_REPEATED, "index_copy")
def index_copy_repeats(call: Arguments) -> bool:
    return has_repeats(call["index"], 0)


@op("torch.index_add")
def index_add(draw: Draw) -> Args:
    return Args(*index_copy(draw).args, alpha=draw.optional([2, -1], 0.2))


@op("torch.index_reduce")
def index_reduce(draw: Draw) -> Args:
    arguments = index_copy(draw).args
    return Args(*arguments, draw.choice(["prod", "amax", "amin", "mean"]), include_self=draw.optional([False, True]))


@op("torch.index_fill")
def index_fill(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.dim(x)
    index = draw.indices(x.size(dim), draw.shape([1, 1, 1, 0]), negative=True)
    return Args(x, dim, index, draw.like(x, ()) if draw.chance(0.2) else draw.scalar(x))


def _masks_alike(draw: Draw, sizes: tuple[int, ...]) -> tuple[Value, ...]:
    """One for each axis. They must pick as many positions each."""
    picked = draw.integer(1, min(sizes))
    return tuple(draw.given(np.array(draw.shuffled(range(size))) < picked) for size in sizes)


@op("torch.index_put")
def index_put(draw: Draw) -> Args:
    x = draw.tensor(_WITH_AXES)
    count, shape = draw.integer(1, x.rank), draw.shape([1, 1, 2])
    if draw.chance(0.2):
        return Args(x, (draw.mask(x.shape[:count]),), draw.like(x, ()), accumulate=draw.flag())
    if count > 1 and draw.chance(0.3):
        return Args(x, _masks_alike(draw, x.shape[:count]), draw.like(x, ()), accumulate=draw.flag())
    shapes = draw.shuffled([shape, *(draw.choice([shape, shape[-1:], (1,)]) for _ in range(count - 1))])
    indices = tuple(draw.indices(size, one, negative=True) for size, one in zip(x.shape, shapes, strict=False))
    return Args(x, indices, draw.like(x, draw.broadcastable(shape + x.shape[count:])), accumulate=draw.flag())


@undefined(_REPEATED, "index_put", "_index_put_impl")
def index_put_repeats(call: Arguments) -> bool:
    if call["accumulate"] or call["values"].numel() == 1:
        return False
    positions = torch.arange(call["self"].numel()).reshape(call["self"].shape)
    return has_repeats(torch.ops.aten.index(positions, call["indices"]).flatten(), 0)


@otherwise("index_put", "_index_put_impl")
def index_put_otherwise(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
    writes = torch.ops.aten.index_put(torch.zeros(result.shape), call["indices"], torch.ones(()), True)
    return anything(result, writes > 1, seed)


@op("F.embedding")
def embedding(draw: Draw) -> Args:
    table = draw.tensor([2])
    return Args(draw.indices(table.shape[0], draw.shape([1, 2, 0])), table, padding_idx=draw.optional([0, -1], 0.2))


@op("F.embedding_bag")
def embedding_bag(draw: Draw) -> Args:
    table, mode = draw.floats([2]), draw.optional(["sum", "sum", "mean", "max"], 0.8)
    index = draw.indices(table.shape[0], draw.shape([1, 2]))
    options: dict[str, Any] = {"mode": mode, "padding_idx": draw.optional([0, -1], 0.15)}
    if index.rank == 1:
        closed = draw.optional([True], 0.3)
        starts = [0, *sorted(draw.integers(draw.integer(0, 2), 0, index.shape[0]))]
        offsets = np.array(starts if closed is OMIT else [*starts, index.shape[0]], index.dtype)
        options |= {"offsets": draw.given(offsets), "include_last_offset": closed}
    if mode == "sum":
        options["per_sample_weights"] = draw.optional(lambda: draw.like(table, index.shape))
    return Args(index, table, **options)


@corrupts_memory(
    "the offsets of bags are out of order or leave indices over", "_embedding_bag", "_embedding_bag_forward_only"
)
def bad_offsets(call: Arguments) -> bool:
    offsets, count = call["offsets"], call["indices"].numel()
    open_end = call["include_last_offset"] and (offsets.numel() < 2 or offsets[-1] != count)
    return bool(open_end or not offsets.numel() or (offsets > count).any() or (offsets.diff() < 0).any())


@op("torch.embedding_renorm_")
def embedding_renorm(draw: Draw) -> Args:
    table = draw.own(draw.floats([2]))
    index = draw.indices(table.shape[0], draw.shape([1, 2]))
    return Args(table, index, draw.choice([1.0, 2.5]), draw.choice([2.0, 1.0, 3.0]))
