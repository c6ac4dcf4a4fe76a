"""Normalization."""

import math
from typing import Any

from generators.catalogue import OMIT, Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import anything, corrupts_memory, otherwise, undefined
from generators.grow.draw import Draw, Shape, Value, require, resized

_WITH_CHANNELS = (3, 4, 2, 5)
_EPSILONS = (1e-3, 0.5)


def affine(draw: Draw, x: Value, shape: Shape) -> dict[str, object]:
    weight, bias = (draw.optional(lambda: draw.weight(x, shape), 0.6) for _ in range(2))
    return {"weight": weight, "bias": bias, "eps": draw.optional(_EPSILONS)}


@op("F.layer_norm")
def layer_norm(draw: Draw) -> Args:
    x = draw.tensor([2, 3, 1, 4])
    shape = x.shape[-draw.integer(1, x.rank) :]
    return Args(x, shape, **affine(draw, x, shape))


@op("F.rms_norm")
def rms_norm(draw: Draw) -> Args:
    arguments = layer_norm(draw)
    arguments.kwargs.pop("bias", None)
    return arguments


@op("F.batch_norm")
def batch_norm(draw: Draw) -> Args:
    x = draw.tensor(_WITH_CHANNELS)
    channels = x.shape[1:2]
    if draw.chance(0.15):  # a layer that tracks no statistics uses the batch's, in eval mode too
        return Args(x, None, None, training=True, **affine(draw, x, channels))
    return Args(x, draw.weight(x, channels), draw.weight(x, channels, "positive"), **affine(draw, x, channels))


@undefined("a running variance is negative", "native_batch_norm")
def negative_variance(call: Arguments) -> bool:
    return call["running_var"] is not None and not call["training"] and not (call["running_var"] >= 0).all()


@undefined("the statistics or weights are not vectors", "native_batch_norm", "native_group_norm")
def channels_are_no_vector(call: Arguments) -> bool:
    """PyTorch documents vectors, and checks only the number of their elements."""
    given = (call.get(key) for key in ("weight", "bias", "running_mean", "running_var"))
    return any(tensor is not None and tensor.ndim != 1 for tensor in given)


@op("F.instance_norm")
def instance_norm(draw: Draw) -> Args:
    x = draw.tensor([3, 4, 5])
    channels, tracked = x.shape[1:2], {}
    if draw.chance(0.25):
        tracked = {"running_mean": draw.weight(x, channels), "running_var": draw.weight(x, channels, "positive")}
    # Statistics that are given and not used would be updated, and that is a write to a leaf.
    return Args(x, **tracked, use_input_stats=False if tracked else OMIT, **affine(draw, x, channels))


@undefined("running statistics are updated", "native_batch_norm")
def updates_statistics(call: Arguments) -> bool:
    return bool(call["training"]) and call["running_mean"] is not None


@otherwise("native_batch_norm")
def batch_norm_otherwise(call: Arguments, result: Any, seed: int) -> Any:
    """In training, the result follows from the batch alone. Only the running statistics are no part of an export."""
    return result if call["training"] else (anything(result[0], True, seed), *result[1:])


@op("F.group_norm")
def group_norm(draw: Draw) -> Args:
    x = draw.tensor(_WITH_CHANNELS)
    return Args(x, draw.choice([n for n in (1, 2, 3, 4, 5, 8) if x.shape[1] % n == 0]), **affine(draw, x, x.shape[1:2]))


@op("F.normalize")
def normalize(draw: Draw) -> Args:
    x = draw.tensor()
    return Args(
        x, p=draw.optional([1.0, 2.0, 3.0]), dim=draw.optional(lambda: draw.dim(x), 0.8), eps=draw.optional(_EPSILONS)
    )


@op("torch.native_layer_norm")
def native_layer_norm(draw: Draw) -> Args:
    x = draw.floats([2, 3, 1, 4])
    shape = x.shape[-draw.integer(1, x.rank) :]
    return Args(x, shape, *(draw.weight(x, shape) if draw.chance(0.7) else None for _ in range(2)), 1e-5)


@op("torch.native_group_norm")
def native_group_norm(draw: Draw) -> Args:
    x, groups = group_norm(draw).args
    weight, bias = (draw.weight(x, x.shape[1:2]) if draw.chance(0.7) else None for _ in range(2))
    require(x.tensor.is_contiguous() and x.tensor.numel())
    return Args(x, weight, bias, *x.shape[:2], math.prod(x.shape[2:]), groups, 1e-5)


@corrupts_memory("the statistics or weights do not fit the channels", "native_batch_norm")
def channels_do_not_fit(call: Arguments) -> bool:
    given = [call[key] for key in ("weight", "bias", "running_mean", "running_var") if call[key] is not None]
    return call["input"].ndim < 2 or any(tensor.numel() != call["input"].shape[1] for tensor in given)


@op("F.local_response_norm")
def local_response_norm(draw: Draw) -> Args:
    options = {"alpha": draw.optional([0.5]), "beta": draw.optional([0.5, 1.0]), "k": draw.optional([2.0])}
    return Args(draw.floats([4, 3, 5]), draw.integer(1, 4), **options)


@op("weight_norm: torch._weight_norm")
def weight_norm(draw: Draw) -> Args:
    """What `torch.nn.utils.weight_norm` computes before each use of the weight."""
    x = draw.floats([2, 3, 4])
    dim = draw.integer(0, x.rank - 1)
    require(x.tensor.numel())
    return Args(x, draw.weight(x, resized((1,) * x.rank, dim, x.size(dim))), dim)


@corrupts_memory("the gains do not fit the weight", "_weight_norm_interface")
def gains_do_not_fit(call: Arguments) -> bool:
    weight, dim = call["v"], call["dim"]
    if not weight.numel() or not -weight.ndim <= dim < weight.ndim:
        return True
    return tuple(call["g"].shape) != resized((1,) * weight.ndim, dim, weight.shape[dim])


@op("torch.renorm")
def renorm(draw: Draw) -> Args:
    x = draw.floats([2, 3])
    return Args(x, draw.choice([2, 1, 3]), draw.dim(x), draw.choice([1.0, 5.0]))
