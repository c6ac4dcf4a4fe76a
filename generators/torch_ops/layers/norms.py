"""Normalization layers, with running statistics as after training."""

from functools import partial

from generators.catalogue import declare_layer, form
from generators.grow.draw import Draw, Value, require
from generators.grow.layers import new_layer, use_once_or_twice
from generators.program.program import Layer

_EPSILONS = (1e-3, 1e-6, 1e-12, 0.5)


def _dtype(draw: Draw, x: Value) -> str:
    """Mixed precision keeps a norm's weights in float32."""
    return "float32" if x.dtype in ("float16", "bfloat16") and draw.chance(0.5) else x.dtype


def batch_norm(draw: Draw, x: Value) -> Layer:
    require(2 <= x.rank <= 5)
    options = {
        "eps": draw.optional(_EPSILONS, 0.25),
        "affine": draw.optional([False], 0.2),
        "track_running_stats": draw.optional([False], 0.15),
    }
    return new_layer(draw, _dtype(draw, x), f"BatchNorm{max(x.rank - 2, 1)}d", x.shape[1], **options)


def instance_norm(draw: Draw, x: Value) -> Layer:
    require(2 <= x.rank <= 5)
    is_batched = x.rank == 5 or (x.rank > 2 and not draw.chance(0.1))
    options = {
        "eps": draw.optional(_EPSILONS, 0.25),
        "affine": draw.optional([True], 0.5),
        "track_running_stats": draw.optional([True]),
    }
    name = f"InstanceNorm{x.rank - 1 - is_batched}d"
    return new_layer(draw, _dtype(draw, x), name, x.shape[int(is_batched)], **options)


def group_norm(draw: Draw, x: Value) -> Layer:
    require(x.rank >= 2)
    groups = draw.choice([count for count in (2, 1, 3, 4, 8) if x.shape[1] % count == 0])
    options = {"eps": draw.optional(_EPSILONS, 0.25), "affine": draw.optional([False], 0.2)}
    return new_layer(draw, _dtype(draw, x), "GroupNorm", groups, x.shape[1], **options)


def _over_last_axes(draw: Draw, x: Value, name: str, **options: object) -> Layer:
    require(x.rank)
    shape = x.shape[-draw.integer(1, x.rank) :] if draw.chance(0.25) else x.shape[-1]
    eps, affine = draw.optional(_EPSILONS, 0.3), draw.optional([False], 0.2)
    return new_layer(draw, _dtype(draw, x), name, shape, eps=eps, elementwise_affine=affine, **options)


def layer_norm(draw: Draw, x: Value) -> Layer:
    return _over_last_axes(draw, x, "LayerNorm", bias=draw.optional([False], 0.2))


def rms_norm(draw: Draw, x: Value) -> Layer:
    return _over_last_axes(draw, x, "RMSNorm")


NORMS = {
    "batch_norm": batch_norm,
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "instance_norm": instance_norm,
    "rms_norm": rms_norm,
}


def _alone(draw: Draw, op: str) -> None:
    shape = (draw.integer(1, 3), draw.choice([2, 4, 3, 6, 1]), *draw.integers(draw.choice([2, 1, 1, 2, 0, 3]), 2, 4))
    x = draw.floats([2, 3, 4, 5], shape, "ordinary" if draw.chance(0.6) else "")
    use_once_or_twice(draw, NORMS[op](draw, x), x)


for _op in NORMS:
    form(_op, share=0.5)(partial(_alone, op=_op))
for _n in (1, 2, 3):
    declare_layer(f"BatchNorm{_n}d", "batch_norm")
    declare_layer(f"InstanceNorm{_n}d", "instance_norm")
declare_layer("GroupNorm", "group_norm")
declare_layer("LayerNorm", "layer_norm")
declare_layer("RMSNorm", "rms_norm")
