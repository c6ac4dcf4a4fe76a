"""Convolution, pooling and resampling."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from generators.catalogue import OMIT, Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import has_repeats, undefined
from generators.grow.draw import Draw, Shape, require
from generators.program import values
from generators.torch_ops.ops.complex_numbers import maybe_complex


def per_axis(draw: Draw, spatial: int, low: int, high: int) -> int | Shape:
    return draw.integers(spatial, low, high) if draw.chance(0.4) else draw.integer(low, high)


def window(draw: Draw, spatial: int, *, dilation: bool = True) -> dict[str, object]:
    return {
        "stride": draw.optional(lambda: per_axis(draw, spatial, 1, 3)),
        "padding": draw.optional(lambda: per_axis(draw, spatial, 0, 1)),
        "dilation": draw.optional(lambda: per_axis(draw, spatial, 1, 2), 0.3) if dilation else OMIT,
    }


def conv(draw: Draw, spatial: int, transposed: bool = False) -> Args:
    shape = (*draw.integers(draw.choice([2, 2, 1]), 1, 2), *draw.integers(spatial, 3, 5))
    x = maybe_complex(draw, [spatial + 2, spatial + 1], shape) or draw.image(spatial)
    channels = x.shape[-spatial - 1]
    groups = draw.choice([1, 1, *(n for n in (2, 4, 8) if channels % n == 0)])
    features = draw.choice([8, 16]) if channels >= 8 and groups == 1 else draw.integer(1, 2)
    lead = (channels, features) if transposed else (features * groups, channels // groups)
    weight = draw.weight(x, (*lead, *draw.integers(spatial, 1, 3)))
    options = window(draw, spatial)
    if transposed:
        options["output_padding"] = draw.optional(lambda: per_axis(draw, spatial, 0, 1), 0.3)
    elif draw.chance(0.2):
        options["padding"] = draw.choice(["same", "valid"])
    bias = draw.optional(lambda: draw.weight(x, (features * groups,)))
    return Args(x, weight, bias=bias, **options, groups=groups if groups > 1 else OMIT)


def max_pool(draw: Draw, spatial: int) -> Args:
    x, kernel = draw.image(spatial), per_axis(draw, spatial, 1, 3)
    return Args(x, kernel, **window(draw, spatial), ceil_mode=draw.flag(), return_indices=draw.optional([True], 0.2))


def avg_pool(draw: Draw, spatial: int) -> Args:
    x, kernel = draw.image(spatial), per_axis(draw, spatial, 1, 3)
    options = window(draw, spatial, dilation=False) | {"count_include_pad": draw.optional([False, True])}
    divisor = draw.optional([1, 3], 0.15) if spatial > 1 else OMIT
    return Args(x, kernel, **options, ceil_mode=draw.flag(), divisor_override=divisor)


def adaptive_pool(draw: Draw, spatial: int) -> Args:
    size: Any = per_axis(draw, spatial, 1, 4)
    if spatial > 1 and draw.chance(0.1):
        size = (None, *draw.integers(spatial - 1, 1, 3))
    return Args(draw.image(spatial), size)


def adaptive_max_pool(draw: Draw, spatial: int) -> Args:
    return Args(*adaptive_pool(draw, spatial).args, return_indices=draw.optional([True], 0.25))


def lp_pool(draw: Draw, spatial: int) -> Args:
    x, kernel = draw.image(spatial), draw.integer(1, 3)
    return Args(x, draw.choice([2, 1, 3]), kernel, stride=draw.optional([1, 2]), ceil_mode=draw.flag())


def max_unpool(draw: Draw, spatial: int) -> Args:
    x, kernel = draw.image(spatial), draw.integer(1, 2)
    return Args(*draw.calls(f"max_pool{spatial}d", x, kernel, return_indices=True), kernel)


for _n in (1, 2, 3):
    op(f"F.conv{_n}d")(partial(conv, spatial=_n))
    op(f"F.conv_transpose{_n}d")(partial(conv, spatial=_n, transposed=True))
    op(f"F.max_pool{_n}d")(partial(max_pool, spatial=_n))
    op(f"F.avg_pool{_n}d")(partial(avg_pool, spatial=_n))
    op(f"F.adaptive_avg_pool{_n}d")(partial(adaptive_pool, spatial=_n))
    op(f"F.adaptive_max_pool{_n}d")(partial(adaptive_max_pool, spatial=_n))
    op(f"F.lp_pool{_n}d")(partial(lp_pool, spatial=_n))
    op(f"F.max_unpool{_n}d")(partial(max_unpool, spatial=_n))


@undefined("an element is written twice, in no defined order", "max_unpool2d", "max_unpool3d")
def unpool_repeats(call: Arguments) -> bool:
    return has_repeats(call["indices"].flatten(-len(call["output_size"])), -1)


@undefined("without input channels, a convolution leaves out the output channels that its manual gives", "convolution")
def has_no_input_channels(call: Arguments) -> bool:
    return bool(call["input"].shape[1] == 0)


@op("torch.convolution")
def convolution(draw: Draw) -> Args:
    spatial, transposed = draw.integer(1, 3), draw.chance(0.3)
    drawn = conv(draw, spatial, transposed)
    require(not isinstance(drawn.kwargs.get("padding"), str))

    def listed(key: str, default: int) -> list[int]:
        given = _as_list(drawn.kwargs.get(key, default))
        return given * (spatial // len(given))

    steps = listed("stride", 1), listed("padding", 0), listed("dilation", 1)
    rest = transposed, listed("output_padding", 0), drawn.kwargs.get("groups", 1)
    return Args(*drawn.args, drawn.kwargs.get("bias"), *steps, *rest)


@op("torch.conv_tbc")
def conv_tbc(draw: Draw) -> Args:
    x, features = draw.floats([3]), draw.integer(1, 3)
    weight = draw.weight(x, (draw.integer(1, min(x.shape[0], 3)), x.shape[2], features))
    return Args(x, weight, draw.weight(x, (features,)), pad=draw.optional([1, 0]))


@op("im2col: F.unfold")
def im2col(draw: Draw) -> Args:
    return Args(draw.image(2), per_axis(draw, 2, 1, 3), **window(draw, 2))


@op("F.fold")
def fold(draw: Draw) -> Args:
    size, kernel = draw.integers(2, 2, 5), draw.integers(2, 1, 2)
    steps = {key: draw.integers(2, low, low + 1) for key, low in (("stride", 1), ("padding", 0), ("dilation", 1))}
    axes = zip(size, kernel, *steps.values(), strict=True)
    blocks = math.prod(max((n + 2 * pad - gap * (k - 1) - 1) // step + 1, 0) for n, k, step, pad, gap in axes)
    x = draw.floats([3, 2], (*draw.shape([1, 1, 0]), draw.integer(1, 2) * math.prod(kernel), blocks))
    return Args(x, size, kernel, **{key: pair for key, pair in steps.items() if set(pair) != {key != "padding"}})


@undefined("a pooling window holds nothing but padding", "max_pool2d_with_indices", "max_pool3d_with_indices")
def window_of_padding(call: Arguments) -> bool:
    """Dilation can make a window step over a short axis altogether."""
    if max(_as_list(call["dilation"])) == 1:
        return False
    options = [call[key] for key in ("kernel_size", "stride", "padding", "dilation", "ceil_mode")]
    ones = torch.ones(call["self"].shape)
    planar = len(_as_list(call["dilation"])) < 3 and ones.ndim < 5 and len(_as_list(call["kernel_size"])) < 3
    return bool(((torch.max_pool2d if planar else torch.max_pool3d)(ones, *options) != 1).any())


def _as_list(value: int | list[int]) -> list[int]:
    return [value] if isinstance(value, int) else list(value)


@op("F.interpolate")
def interpolate(draw: Draw) -> Args:
    spatial = draw.choice([2, 2, 1, 3])
    x = draw.image(spatial)
    smooth = [["linear"], ["bilinear", "bilinear", "bicubic"], ["trilinear"]][spatial - 1]
    mode = draw.choice([OMIT, "nearest", "nearest-exact", "area", *smooth, *smooth])
    options: dict[str, object] = {"size": per_axis(draw, spatial, 1, 7)}
    if draw.chance(0.45):
        factors = tuple(draw.choice([2.0, 0.5, 1.5, 0.75, 1.0, 3, 1.7, 0.6]) for _ in range(spatial))
        options = {
            "scale_factor": factors if draw.chance(0.3) else factors[0],
            "recompute_scale_factor": draw.optional([True, True, False], 0.25),
        }
    elif draw.chance(0.15):
        options = {"size": tuple(draw.extent(x, dim) for dim in range(-1, -spatial - 1, -1))}
    if mode in smooth:
        options |= {"align_corners": draw.flag(), "antialias": draw.optional([True], 0.3) if spatial == 2 else OMIT}
    return Args(x, **options, mode=mode)


@op("F.grid_sample")
def grid_sample(draw: Draw) -> Args:
    x = draw.floats([4, 4, 4, 5])
    shape = (x.shape[0], *draw.integers(x.rank - 2, 1, 3), x.rank - 2)
    points = np.array(draw.integers(math.prod(shape), -150, 150)).reshape(shape) / 100
    grid = draw.given(values.convert((2 * points).round() / 2 if draw.chance(0.2) else points, x.dtype))
    mode = draw.optional(["nearest", "bicubic", "bilinear"], 0.6)
    padding = draw.optional(["border", "reflection", "zeros"], 0.6)
    return Args(x, grid, mode=mode, padding_mode=padding, align_corners=draw.flag())


@op("torch.grid_sampler_2d")
def grid_sampler_2d(draw: Draw) -> Args:
    return Args(*grid_sample(draw).args, draw.integer(0, 2), draw.integer(0, 2), draw.chance(0.5))


@undefined("a sampling point is too far out to become an index", "grid_sampler_2d", "grid_sampler_3d")
def grid_out_of_range(call: Arguments) -> bool:
    return not (call["grid"].abs() < 1e4).all()


@op("F.affine_grid")
def affine_grid(draw: Draw) -> Args:
    spatial = draw.choice([2, 2, 3])
    theta = draw.floats([3], (draw.integer(1, 2), spatial, spatial + 1))
    return Args(theta, [theta.shape[0], *draw.integers(spatial + 1, 1, 4)], align_corners=draw.flag())
