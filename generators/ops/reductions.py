"""Reductions, running totals and sorting."""

import math

from generators.catalogue import OMIT, Args, op
from generators.draw import Draw, Value
from generators.undefined import Arguments, has_repeats, undefined


def along(draw: Draw, x: Value, several: bool = True) -> dict[str, object]:
    dim = draw.optional(lambda: draw.dim_or_dims(x) if several else draw.dim(x), 0.7)
    return {"dim": dim, "keepdim": draw.flag()}


@op("torch.sum", "torch.mean")
def accumulate(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, **along(draw, x), dtype=draw.optional(draw.dtype, 0.2))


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
    x = draw.tensor()
    return Args(x, **along(draw, x), correction=draw.optional([0, 1, 2]))


@undefined("a variance has no degrees of freedom", "var", "std", "var_mean", "std_mean")
def no_degrees_of_freedom(call: Arguments) -> bool:
    x, dims, correction = call["self"], call.get("dim"), call.get("correction")
    count = math.prod(x.shape[dim] for dim in dims) if dims and x.ndim else x.numel()
    return bool(count <= (1 if correction is None else correction))


@op("torch.linalg.vector_norm")
def vector_norm(draw: Draw) -> Args:
    x = draw.tensor()
    order = draw.optional([1, 2, 3, 0, math.inf, -math.inf, 0.5, -1])
    return Args(x, ord=order, **along(draw, x), dtype=draw.optional(draw.dtype, 0.1))


@op("torch.cumsum", "torch.cumprod")
def running(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(x, draw.dim(x), dtype=draw.optional(draw.dtype, 0.25))


@op("torch.logcumsumexp")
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


@undefined("the order of equal elements is not defined", "sort", "topk", "kthvalue")
def ties(call: Arguments) -> bool:
    return not call.get("stable") and has_repeats(call["self"].double().nan_to_num(math.inf), call["dim"])


@undefined("the order of an unsorted topk is not defined", "topk")
def unsorted(call: Arguments) -> bool:
    return not call["sorted"]
