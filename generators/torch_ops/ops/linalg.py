"""Matrix products, determinants and distances."""

import math
from typing import Any

import torch

from generators.catalogue import Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import anything, is_finite, otherwise, undefined
from generators.grow.draw import Draw, Value, require, resized


@op("torch.matmul @ torch.linalg.matmul")
def matmul(draw: Draw) -> Args:
    x = draw.tensor([2, 2, 1, 3, 4])
    batch = draw.broadcastable(x.shape[:-2]) if x.rank > 2 else draw.shape([0, 0, 0, 1])
    vector = draw.chance(0.25)
    if draw.chance(0.3):
        inner = x.shape[-2 if x.rank > 1 else 0]
        return Args(draw.like(x, (inner,) if vector else (*batch, draw.length(), inner)), x)
    return Args(x, draw.like(x, x.shape[-1:] if vector else (*batch, x.shape[-1], draw.length())))


def _factors(draw: Draw, rank: int) -> tuple[Value, Value]:
    x = draw.tensor([rank])
    return x, draw.like(x, (*x.shape[:-2], x.shape[-1], draw.length()))


def _added(draw: Draw, x: Value, y: Value, shape: tuple[int, ...]) -> Args:
    scales = {"beta": draw.optional([2, 0, 0.5, 1]), "alpha": draw.optional([2, 0, 0.5, 1])}
    return Args(draw.like(x, draw.broadcastable(shape)), x, y, **scales)


@op("torch.mm")
def mm(draw: Draw) -> Args:
    return Args(*_factors(draw, 2))


@op("torch.bmm")
def bmm(draw: Draw) -> Args:
    return Args(*_factors(draw, 3))


@op("torch.addmm")
def addmm(draw: Draw) -> Args:
    x, y = _factors(draw, 2)
    return _added(draw, x, y, (x.shape[0], y.shape[1]))


@op("torch.baddbmm")
def baddbmm(draw: Draw) -> Args:
    x, y = _factors(draw, 3)
    return _added(draw, x, y, (*x.shape[:2], y.shape[2]))


@op("torch.mv")
def mv(draw: Draw) -> Args:
    x = draw.tensor([2])
    return Args(x, draw.like(x, x.shape[1:]))


@op("torch.addmv")
def addmv(draw: Draw) -> Args:
    x, y = mv(draw).args
    return _added(draw, x, y, x.shape[:1])


@op("torch.addbmm")
def addbmm(draw: Draw) -> Args:
    x, y = _factors(draw, 3)
    return _added(draw, x, y, (x.shape[1], y.shape[2]))


@op("torch.dot", "torch.vdot")
def of_vectors(draw: Draw) -> Args:
    x = draw.tensor([1])
    return Args(x, draw.like(x, x.shape))


@op("torch.outer torch.ger")
def outer(draw: Draw) -> Args:
    x = draw.tensor([1])
    return Args(x, draw.like(x, draw.shape([1])))


@op("torch.addr")
def addr(draw: Draw) -> Args:
    x, y = outer(draw).args
    return _added(draw, x, y, x.shape + y.shape)


@op("torch.inner")
def inner(draw: Draw) -> Args:
    x = draw.tensor(range(4))
    return Args(x, draw.like(x, (*draw.shape([0, 1]), *x.shape[-1:])))


@op("torch.kron")
def kron(draw: Draw) -> Args:
    x = draw.tensor(range(4))
    return Args(x, draw.like(x, draw.shape([1, 2])))


@op("torch.linalg.vecdot")
def vecdot(draw: Draw) -> Args:
    x = draw.floats([1, 2, 3])
    return Args(x, draw.like(x), dim=draw.optional(lambda: draw.dim(x)))


@op("torch.cross", "linalg_cross: torch.linalg.cross")
def cross(draw: Draw) -> Args:
    x = draw.tensor([1, 2, 3], tuple(draw.shuffled([3, *draw.shape([0, 1, 1, 2])])))
    dim = draw.from_either_end(draw.choice([axis for axis, size in enumerate(x.shape) if size == 3]), x.rank)
    return Args(x, draw.like(x, x.shape), dim=draw.optional([dim], 0.6))


@op("torch.tensordot")
def tensordot(draw: Draw) -> Args:
    x = draw.tensor([1, 2, 2, 3])
    if draw.chance(0.4):
        count = draw.integer(0, x.rank)
        return Args(x, draw.like(x, x.shape[x.rank - count :] + draw.shape([0, 1])), dims=count)
    dims, lead = draw.dims(x), draw.shape([0, 1])
    other = draw.like(x, lead + tuple(x.shape[dim] for dim in dims))
    theirs = [draw.from_either_end(len(lead) + i, other.rank) for i in range(len(dims))]
    return Args(x, other, dims=(list(dims), theirs))


@op("torch.einsum")
def einsum(draw: Draw) -> Args:
    x = draw.tensor([2, 2, 1, 3, 4])
    first = list("ijkl"[: x.rank])
    if x.rank > 1 and x.shape[-1] == x.shape[-2] and draw.chance(0.3):
        first[-1] = first[-2]  # a diagonal
    lengths = {"m": draw.length(), "N": draw.length()} | dict(zip(first, x.shape, strict=True))
    terms, operands = [first], [x]
    for _ in range(draw.choice([1, 1, 1, 0, 2])):
        terms.append(draw.shuffled(list(lengths))[: draw.near(draw.integer(1, 3), 0)])
        operands.append(draw.like(x, tuple(draw.near(lengths[label], 1, probability=0.05) for label in terms[-1])))
    labels = sorted({label for term in terms for label in term})
    result = "->" + "".join(draw.shuffled(labels)[: draw.integer(0, len(labels))]) if draw.chance(0.8) else ""
    equation = draw.near(",", ", ").join("".join(term) for term in terms) + result
    return Args(equation.replace("i", "...") if first.count("i") == 1 and draw.chance(0.2) else equation, *operands)


@op("F.bilinear")
def bilinear(draw: Draw) -> Args:
    x, width, features = draw.floats([2, 1, 3]), draw.length(), draw.length()
    weight, bias = draw.weight(x, (features, x.shape[-1], width)), draw.optional(lambda: draw.weight(x, (features,)))
    return Args(x, draw.like(x, (*x.shape[:-1], width)), weight, bias=bias)


def _square(draw: Draw) -> Value:
    side = draw.integer(1, 3)
    x = draw.floats([2, 3, 4], (*draw.shape([0, 0, 1, 2]), side, side), "ordinary")
    require(x.shape[-1] == x.shape[-2])
    return x


@op("torch.det torch.linalg.det", "torch.logdet", "torch.slogdet torch.linalg.slogdet", "torch.inverse")
def of_square(draw: Draw) -> Args:
    return Args(_square(draw))


@op("torch.matrix_power")
def matrix_power(draw: Draw) -> Args:
    return Args(_square(draw), draw.integer(0, 3))


@undefined("a matrix is singular or nearly so", "_linalg_det", "_linalg_slogdet", "linalg_inv_ex")
def ill_conditioned(call: Arguments) -> bool:
    matrix = call["A"]
    return bool(matrix.numel()) and not (is_finite(matrix) and (torch.linalg.cond(matrix.double()) < 1e3).all())


@op("torch.trace")
def trace(draw: Draw) -> Args:
    return Args(draw.tensor([2]))


_ORDERS = (2.0, 1.0, 3.0, 0.5, 0.0, math.inf)


@op("torch.cdist")
def cdist(draw: Draw) -> Args:
    x = draw.floats([2, 2, 3, 4])
    mode = draw.optional(["donot_use_mm_for_euclid_dist", "use_mm_for_euclid_dist"], 0.3)
    return Args(x, draw.like(x, resized(x.shape, -2, draw.length())), p=draw.optional(_ORDERS, 0.6), compute_mode=mode)


@op("F.pdist")
def pdist(draw: Draw) -> Args:
    x = draw.floats([2])
    require(x.shape[0] < 64)
    return Args(x, p=draw.optional(_ORDERS))


@op("torch.dist")
def dist(draw: Draw) -> Args:
    x = draw.floats()
    return Args(x, draw.like(x), p=draw.optional(_ORDERS))


@op("F.pairwise_distance")
def pairwise_distance(draw: Draw) -> Args:
    x = draw.tensor([2, 2, 1, 3])
    return Args(x, draw.like(x), p=draw.optional(_ORDERS), eps=draw.optional([0.5, 0.0]), keepdim=draw.flag())


@op("F.cosine_similarity")
def cosine_similarity(draw: Draw) -> Args:
    x = draw.floats([2, 2, 1, 3])
    return Args(x, draw.like(x), dim=draw.optional(lambda: draw.dim(x), 0.7), eps=draw.optional([0.5, 1e-3]))


@op("F.linear")
def linear(draw: Draw) -> Args:
    x = draw.tensor([2, 2, 1, 3, 4])
    if draw.chance(0.15):  # one feature, without an axis for it
        return Args(x, draw.weight(x, x.shape[-1:]), bias=draw.optional(lambda: draw.weight(x, ())))
    features = draw.length()
    return Args(
        x, draw.weight(x, (features, x.shape[-1])), bias=draw.optional(lambda: draw.weight(x, (features,)), 0.6)
    )


@undefined(
    "whether alpha=0 hides inf and NaN depends on the BLAS library", "addmm", "addmv", "addbmm", "baddbmm", "addr"
)
def scales_non_finite_by_zero(call: Arguments) -> bool:
    factors = [value for name, value in call.items() if name != "self" and torch.is_tensor(value)]
    return call["alpha"] == 0 and not is_finite(*factors)


@undefined("attention's kernels differ on inf and NaN", "_scaled_dot_product_flash_attention_for_cpu")
def attends_to_non_finite(call: Arguments) -> bool:
    return not is_finite(call["query"], call["key"], call["value"])


@otherwise("_scaled_dot_product_flash_attention_for_cpu")
def attention_otherwise(call: Arguments, result: Any, seed: int) -> Any:
    """A query spoils its own row, and a key or a value its sample."""
    rows = ~call["query"].isfinite().all(-1, keepdim=True)
    for tensor in (call["key"], call["value"]):
        rows = rows | ~tensor.isfinite().all(list(range(1, tensor.ndim)), keepdim=True)
    return anything(result[0], rows, seed), *result[1:]
