"""Reductions, running totals and sorting."""

import math
from typing import Any

import numpy as np
import torch

from generators.catalogue import OMIT, Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import anything, has_repeats, is_finite, of_another_length, otherwise, undefined
from generators.grow.draw import Draw, Value, require
from generators.program import values
from generators.torch_ops.ops.complex_numbers import maybe_complex


def along(draw: Draw, x: Value, several: bool = True) -> dict[str, object]:
    dim: object = draw.optional(lambda: draw.dim_or_dims(x) if several else draw.dim(x), 0.7)
    if several and draw.chance(0.1):
        dim = draw.choice([(), None])
    return {"dim": dim, "keepdim": draw.flag() if dim is not OMIT or draw.chance(0.4) else OMIT}


@op("torch.sum", "torch.mean", "torch.nansum")
def accumulate(draw: Draw) -> Args:
    x = maybe_complex(draw) or draw.tensor()
    return Args(x, **along(draw, x), dtype=draw.optional(draw.dtype, 0.2))


@op("torch.nanmean")
def nanmean(draw: Draw) -> Args:
    x = draw.floats(contents="non-finite")
    return Args(x, **along(draw, x))


@op("torch.prod")
def prod(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, **along(draw, x, several=False), dtype=draw.optional(draw.dtype, 0.2))


@op("torch.amax", "torch.amin", "torch.any", "torch.all")
def over_dims(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, **along(draw, x))


@op("torch.max", "torch.min", "torch.argmax", "torch.argmin", "torch.aminmax")
def over_one_dim(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, **along(draw, x, several=False))


@op("torch.logsumexp")
def logsumexp(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dim_or_dims(x), keepdim=draw.flag())


@op("torch.count_nonzero")
def count_nonzero(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, dim=draw.optional(lambda: draw.dim_or_dims(x)))


@op("torch.var", "torch.std", "torch.var_mean", "torch.std_mean")
def spread(draw: Draw) -> Args:
    x = draw.floats()
    if draw.chance(0.25):
        return Args(x, **along(draw, x), unbiased=draw.chance(0.5))
    return Args(x, **along(draw, x), correction=draw.optional([0, 1, 2, 0.5]))


@op("torch.linalg.vector_norm")
def vector_norm(draw: Draw) -> Args:
    x = draw.tensor()
    order = draw.optional([1, 2, 3, 0, math.inf, -math.inf, 0.5, -1, 4], 0.85)
    return Args(x, ord=order, **along(draw, x), dtype=draw.optional(draw.dtype, 0.25))


@op("torch.cumsum", "torch.cumprod")
def running(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dim(x), dtype=draw.optional(draw.dtype, 0.25))


@op("torch.logcumsumexp", "torch.cummax", "torch.cummin")
def logcumsumexp(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dim(x))


@op("torch.sort", "torch.argsort")
def sort(draw: Draw) -> Args:
    x = draw.tensor()
    stable = True if draw.chance(0.1) else OMIT
    return Args(x, dim=draw.optional(lambda: draw.dim(x)), descending=draw.flag(), stable=stable)


@op("torch.topk")
def topk(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.optional(lambda: draw.dim(x), 0.6)
    return Args(x, draw.integer(0, x.size(-1 if dim is OMIT else dim)), dim=dim, largest=draw.optional([False, True]))


@undefined(
    "the order of equal elements is not defined", "sort", "topk", "kthvalue", "median", "nanmedian", "cummax", "cummin"
)
def ties(call: Arguments) -> bool:
    if call.get("stable") or "dim" not in call:
        return False
    return has_repeats(call["self"].double().nan_to_num(math.inf), call["dim"])


@undefined("the order of an unsorted topk is not defined", "topk")
def unsorted(call: Arguments) -> bool:
    return not call["sorted"]


@otherwise("sort", "topk")
def another_order(call: Arguments, result: Any, seed: int) -> Any:
    """Seed 0 breaks ties as ONNX does, by position; seed 1 the other way round; the rest at random."""
    x, dim, values = call["self"], call["dim"], result[0]
    if x.ndim == 0:
        return result
    order = torch.randperm(x.size(dim), generator=torch.Generator().manual_seed(seed))
    if seed < 2:
        order = order.sort(descending=seed == 1).values
    ranked = x.index_select(dim, order).argsort(
        stable=True, dim=dim, descending=call.get("descending", call.get("largest"))
    )
    indices = order[ranked.narrow(dim, 0, values.size(dim))]
    if not call.get("sorted", True):
        indices = indices.roll(seed, dim)
    return x.gather(dim, indices), indices


@otherwise("kthvalue", "median", "nanmedian", "cummax", "cummin")
def another_position(call: Arguments, result: Any, seed: int) -> Any:
    """Ties leave the values defined, and so are the positions in a row without any."""
    values, indices = result
    ordered = call["self"].double().nan_to_num(math.inf).sort(call["dim"]).values
    has_ties = (ordered.diff(dim=call["dim"]) == 0).any(call["dim"], keepdim=indices.ndim == ordered.ndim)
    return values, anything(indices, has_ties, seed)


@op("torch.msort")
def msort(draw: Draw) -> Args:
    return Args(draw.tensor())


@op("torch.median", "torch.nanmedian")
def median(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, **along(draw, x, several=False))


@op("torch.kthvalue")
def kthvalue(draw: Draw) -> Args:
    x = draw.tensor()
    dim = draw.dim(x)
    return Args(x, draw.integer(1, x.size(dim)), dim=draw.optional([dim], 0.7), keepdim=draw.flag())


@op("torch.norm")
def norm(draw: Draw) -> Args:
    x = draw.floats()
    order = draw.optional([1, 2, "fro", 3, math.inf, 0, -1, 0.5], 0.7)
    return Args(x, p=order, **along(draw, x), dtype=draw.optional(draw.dtype, 0.1))


@op("torch.frobenius_norm")
def frobenius_norm(draw: Draw) -> Args:
    x = draw.floats()
    return Args(x, draw.dims(x)[:2], keepdim=draw.flag())


@op("linalg_norm: torch.linalg.norm")
def linalg_norm(draw: Draw) -> Args:
    x = draw.floats([1, 2, 2, 3])
    return Args(x, ord=draw.optional([1, 2, "fro", math.inf, -math.inf, -1, 0, 3], 0.7), **along(draw, x))


@op("torch.linalg.matrix_norm")
def matrix_norm(draw: Draw) -> Args:
    x = draw.floats([2, 3, 4], contents="ordinary")
    require(is_finite(x.tensor))  # LAPACK prints complaints about the others
    dims = tuple(draw.from_either_end(dim, x.rank) for dim in draw.shuffled(range(x.rank))[:2])
    order = draw.optional(["fro", 1, -1, math.inf, -math.inf, 2, "nuc"], 0.8)
    return Args(x, ord=order, dim=draw.optional([dims]), keepdim=draw.flag())


@op("torch.diff")
def diff(draw: Draw) -> Args:
    x = draw.tensor([1, 2, 3])
    ends = {key: draw.optional(lambda: draw.like(x, x.shape), 0.2) for key in ("prepend", "append")}
    return Args(x, n=draw.optional([2, 1, 0]), dim=draw.optional(lambda: draw.dim(x)), **ends)


@op("torch.trapezoid", "torch.cumulative_trapezoid")
def trapezoid(draw: Draw) -> Args:
    x = draw.tensor([1, 2, 3])
    return Args(x, dx=draw.optional([0.5, 2]), dim=draw.optional(lambda: draw.dim(x)))


@op("torch.unique", "torch.unique_consecutive")
def unique(draw: Draw) -> Args:
    x = draw.tensor(contents="ties")
    return Args(x, return_inverse=draw.flag(), return_counts=draw.flag(), dim=draw.optional(lambda: draw.dim(x), 0.3))


@undefined("the place of NaN among unique values is not defined", "_unique2", "unique_dim", "unique_consecutive")
def unique_nan(call: Arguments) -> bool:
    return bool(call["self"].isnan().any())


otherwise("_unique2", "unique_dim", "unique_consecutive")(of_another_length)


@op("torch.bincount")
def bincount(draw: Draw) -> Args:
    x = draw.at_hand() or draw.indices(5, draw.shape([1]))
    require(x.rank == 1 and (x.tensor.double() < 64).all())
    weights = draw.optional(lambda: draw.new(x.shape, draw.dtype().name), 0.3)
    return Args(x, weights=weights, minlength=draw.optional([0, 3, 8]))


@op("torch.histc")
def histc(draw: Draw) -> Args:
    bounds: Any = draw.choice([{"min": -4, "max": 4}, {"min": 0, "max": 2}, {"min": -1.5, "max": 2.5}, {}])
    return Args(draw.floats(), bins=draw.optional([4, 1, 2, 8], 0.9), **bounds)


@undefined("rounding decides the bin of a value", "histc")
def on_a_bin_edge(call: Arguments) -> bool:
    x, low, high = call["self"].double(), call["min"], call["max"]
    if low == high and x.numel():
        low, high = float(x.min()), float(x.max())
    places = (x[(x > low) & (x < high)] - low) * call["bins"] / (high - low)
    exact = ((high - low) / call["bins"] * 64) % 1 == 0
    margin = 4 * call["bins"] * torch.finfo(call["self"].dtype).eps
    return bool((((places - places.round()).abs() < margin) & ((places % 1 != 0) | (not exact))).any())


def _boundaries(draw: Draw, x: Value, lead: tuple[int, ...] = ()) -> Value:
    edges = np.array(draw.integers(math.prod(lead) * (length := draw.length()), -4, 6)).reshape(*lead, length)
    dtype = draw.dtype().name if draw.chance(0.1) else x.dtype
    return draw.given(values.convert(np.sort(edges) / draw.choice([1, 2]), dtype))


@op("torch.bucketize")
def bucketize(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, _boundaries(draw, x), right=draw.flag(), out_int32=draw.optional([True], 0.25))


@op("torch.searchsorted")
def searchsorted(draw: Draw) -> Args:
    x = draw.tensor([1, 2, 3, 0])
    sequence = _boundaries(draw, x, draw.choice([(), x.shape[:-1]]))
    return Args(sequence, x, right=draw.flag(), out_int32=draw.optional([True], 0.25))


@undefined("a search meets NaN, or boundaries that are out of order", "bucketize", "searchsorted")
def unsorted_boundaries(call: Arguments) -> bool:
    edges = call["boundaries" if "boundaries" in call else "sorted_sequence"].double()
    if call.get("sorter") is not None:
        edges = edges.gather(-1, call["sorter"])
    return bool(torch.as_tensor(call["self"]).isnan().any() or edges.isnan().any() or (edges.diff() < 0).any())


@otherwise("bucketize", "searchsorted")
def search_otherwise(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
    only_nan = not unsorted_boundaries(call | {"self": 0})
    return anything(result, torch.as_tensor(call["self"]).isnan() if only_nan else True, seed)
