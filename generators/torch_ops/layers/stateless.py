"""Layers that only hold a function's arguments: pooling, padding, folding and upsampling."""

from functools import partial

from generators.catalogue import OMIT, declare_layer, form
from generators.grow.draw import Draw
from generators.grow.layers import new_layer, use

_SHARE = 0.2  # they export as their functions do, but for the defaults that they fill in

# By op. Each takes the function's arguments after the first.
_WRAPPERS = {
    "im2col": "Unfold",
    "fold": "Fold",
    "interpolate": "Upsample",
    "pixel_shuffle": "PixelShuffle",
    "pixel_unshuffle": "PixelUnshuffle",
    "local_response_norm": "LocalResponseNorm",
}
_POOLS = {
    "max_pool": "MaxPool",
    "avg_pool": "AvgPool",
    "adaptive_max_pool": "AdaptiveMaxPool",
    "adaptive_avg_pool": "AdaptiveAvgPool",
    "lp_pool": "LPPool",
}
_WRAPPERS |= {f"{op}{n}d": f"{name}{n}d" for op, name in _POOLS.items() for n in (1, 2, 3)}
_PADS = ("Zero", "Constant", "Reflection", "Replication", "Circular")


def _wrapped(draw: Draw, op: str) -> None:
    arguments = draw.arguments(op, None)
    x, *rest = arguments.args
    use(draw, new_layer(draw, x.dtype, _WRAPPERS[op], *rest, **arguments.kwargs), x)


def _unpool(draw: Draw, spatial: int) -> None:
    x, kernel = draw.image(spatial), draw.integer(1, 2)
    pooled = use(draw, new_layer(draw, x.dtype, f"MaxPool{spatial}d", kernel, return_indices=True), x)
    size = tuple(draw.extent(x, dim) for dim in range(-spatial, 0)) if draw.chance(0.4) else OMIT
    use(draw, new_layer(draw, x.dtype, f"MaxUnpool{spatial}d", kernel), *pooled, output_size=size)


@form("pad", share=_SHARE)
def pad(draw: Draw) -> None:
    kind, spatial = draw.choice(_PADS), draw.choice([2, 1, 2, 3])
    x = draw.image(spatial)
    padding = draw.integers(2 * spatial, draw.near(0, -1), 2) if draw.chance(0.6) else draw.integer(1, 2)
    value = [draw.scalar(x)] if kind == "Constant" else []
    use(draw, new_layer(draw, x.dtype, f"{kind}Pad{spatial}d", padding, *value), x)


for _op, _name in _WRAPPERS.items():
    declare_layer(_name, _op)
    form(_op, share=_SHARE)(partial(_wrapped, op=_op))
for _n in (1, 2, 3):
    declare_layer(f"MaxUnpool{_n}d", f"max_unpool{_n}d")
    form(f"max_unpool{_n}d", share=_SHARE)(partial(_unpool, spatial=_n))
    for _kind in _PADS:
        declare_layer(f"{_kind}Pad{_n}d", "pad")
