"""Convolution, pooling and resampling."""

from functools import partial

from generators.catalogue import OMIT, Args, op
from generators.draw import Draw, Shape
from generators.undefined import Arguments, undefined


def per_axis(draw: Draw, spatial: int, low: int, high: int) -> int | Shape:
    return draw.integers(spatial, low, high) if draw.chance(0.4) else draw.integer(low, high)


def window(draw: Draw, spatial: int, *, dilation: bool = True) -> dict[str, object]:
    return {
        "stride": draw.optional(lambda: per_axis(draw, spatial, 1, 3)),
        "padding": draw.optional(lambda: per_axis(draw, spatial, 0, 1)),
        "dilation": draw.optional(lambda: per_axis(draw, spatial, 1, 2), 0.3) if dilation else OMIT,
    }


def conv(draw: Draw, spatial: int, transposed: bool = False) -> Args:
    x = draw.image(spatial)
    channels = x.shape[-spatial - 1]
    groups = draw.choice([1, 1, *(n for n in (2, 4) if channels % n == 0)])
    features = draw.integer(1, 2)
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
    return Args(draw.image(spatial), per_axis(draw, spatial, 1, 3))


for _n in (1, 2, 3):
    op(f"F.conv{_n}d")(partial(conv, spatial=_n))
    op(f"F.conv_transpose{_n}d")(partial(conv, spatial=_n, transposed=True))
    op(f"F.max_pool{_n}d")(partial(max_pool, spatial=_n))
    op(f"F.avg_pool{_n}d")(partial(avg_pool, spatial=_n))
    op(f"F.adaptive_avg_pool{_n}d", f"F.adaptive_max_pool{_n}d")(partial(adaptive_pool, spatial=_n))


@undefined("a pooling window holds nothing but padding", "max_pool2d_with_indices", "max_pool3d_with_indices")
def window_of_padding(call: Arguments) -> bool:
    """Dilation can make a window step over a short axis altogether."""
    dilation = max(_as_list(call["dilation"]))
    spatial = call["self"].shape[-len(_as_list(call["kernel_size"])) :]
    return max(_as_list(call["padding"])) > 0 and dilation > 1 and any(size < dilation for size in spatial)


def _as_list(value: int | list[int]) -> list[int]:
    return [value] if isinstance(value, int) else list(value)


@op("F.interpolate")
def interpolate(draw: Draw) -> Args:
    spatial = draw.choice([2, 2, 1, 3])
    x = draw.image(spatial)
    smooth = [["linear"], ["bilinear", "bilinear", "bicubic"], ["trilinear"]][spatial - 1]
    mode = draw.choice([OMIT, "nearest-exact", "area", *smooth, *smooth])
    options: dict[str, object] = {"size": per_axis(draw, spatial, 1, 7)}
    if draw.chance(0.4):
        options = {
            "scale_factor": draw.choice([2.0, 0.5, 1.5, 0.75]),
            "recompute_scale_factor": draw.optional([True], 0.2),
        }
    if mode in smooth:
        options |= {"align_corners": draw.flag(), "antialias": draw.optional([True], 0.3) if spatial == 2 else OMIT}
    return Args(x, **options, mode=mode)
