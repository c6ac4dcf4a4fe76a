"""Linear layers, convolutions and PReLU."""

from functools import partial

from generators.catalogue import OMIT, declare_layer, form
from generators.grow.draw import Draw, Value, require
from generators.grow.layers import input_like, new_layer, use, use_once_or_twice
from generators.program.program import Layer
from generators.torch_ops.ops.windows import per_axis, window


def rows(draw: Draw) -> Value:
    shape = (*draw.integers(draw.choice([1, 2, 2, 3, 0]), 1, 4), draw.near(draw.integer(1, 4), 8, 16))
    return draw.floats([2, 3, 4, 1], shape, "ordinary")


def linear(draw: Draw, x: Value) -> Layer:
    require(x.rank)
    features = draw.near(draw.integer(1, 4), x.shape[-1], 16, probability=0.3)
    return new_layer(draw, x.dtype, "Linear", x.shape[-1], features, bias=draw.optional([False], 0.3))


def conv(draw: Draw, x: Value, spatial: int, transposed: bool = False) -> Layer:
    channels = x.shape[-spatial - 1]
    groups = draw.choice([1, 1, 1, channels, *(count for count in (2, 4) if channels % count == 0)])
    features = channels if draw.chance(0.4) else groups * draw.integer(1, 3)
    options = window(draw, spatial)
    if transposed:
        options["output_padding"] = draw.optional(lambda: per_axis(draw, spatial, 0, 1), 0.3)
    else:
        if draw.chance(0.2):
            options |= {"stride": OMIT, "padding": draw.near("same", "valid", probability=0.25)}
        if options["padding"] is not OMIT:
            options["padding_mode"] = draw.optional(["reflect", "replicate", "circular"])
    options |= {"groups": groups if groups > 1 else OMIT, "bias": draw.optional([False], 0.35)}
    name = f"ConvTranspose{spatial}d" if transposed else f"Conv{spatial}d"
    return new_layer(draw, x.dtype, name, channels, features, per_axis(draw, spatial, 1, 3), **options)


@form("linear", share=0.4)
def linear_alone(draw: Draw) -> None:
    x = rows(draw)
    use_once_or_twice(draw, linear(draw, x), x)


@form("bilinear", share=0.4)
def bilinear(draw: Draw) -> None:
    x, width = rows(draw), draw.integer(1, 3)
    layer = new_layer(draw, x.dtype, "Bilinear", x.shape[-1], width, draw.integer(1, 3), bias=draw.optional([False]))
    use(draw, layer, x, input_like(draw, x, (*x.shape[:-1], width)))


@form("prelu", share=0.3)
def prelu(draw: Draw) -> None:
    x = draw.floats()
    use_once_or_twice(draw, new_layer(draw, x.dtype, "PReLU", num_parameters=draw.optional(x.shape[1:2] or [1])), x)


def _conv_alone(draw: Draw, spatial: int, transposed: bool) -> None:
    x = draw.image(spatial)
    use_once_or_twice(draw, conv(draw, x, spatial, transposed), x)


declare_layer("Linear", "linear")
declare_layer("Bilinear", "bilinear")
declare_layer("PReLU", "prelu")
for _n in (1, 2, 3):
    declare_layer(f"Conv{_n}d", f"conv{_n}d")
    declare_layer(f"ConvTranspose{_n}d", f"conv_transpose{_n}d")
    form(f"conv{_n}d", share=0.5)(partial(_conv_alone, spatial=_n, transposed=False))
    form(f"conv_transpose{_n}d", share=0.4)(partial(_conv_alone, spatial=_n, transposed=True))
