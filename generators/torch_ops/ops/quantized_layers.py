"""The layers of a converted quantized model. Their kernels take weights only as a layer packs them."""

from functools import partial
from typing import Any

import numpy as np

from generators.catalogue import Args, declare_layer, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import undefined
from generators.grow.draw import Draw, Value, require
from generators.grow.layers import new_layer
from generators.grow.quantized_operands import quantized_tensor


def _call(draw: Draw, x: Value, name: str, *args: Any, **options: Any) -> Args:
    require(x.dtype == "float32")
    output = {"scale": draw.choice([0.1, 0.05, 0.25, 0.0784]), "zero_point": draw.optional([128, 64, 131], 0.8)}
    layer = new_layer(draw, x.dtype, name, *args, **options, **output)
    return Args(quantized_tensor(draw, x, "uint8"), layer=layer)


def _linear(draw: Draw, name: str) -> Args:
    x = draw.floats([2, 3, 4], (*draw.shape([1, 1, 2]), draw.integer(2, 5)), "ordinary")
    options = {"bias_": draw.optional([False], 0.3), "per_channel": draw.optional([True])}
    return _call(draw, x, name, x.size(-1), draw.integer(1, 4), **options)


def _convolution(draw: Draw, name: str, spatial: int) -> Args:
    shape = (draw.integer(1, 2), draw.choice([2, 1, 4, 3]), *draw.integers(spatial, 3, 6 - spatial))
    x = draw.floats([spatial + 2], shape, "ordinary")
    groups = draw.near(1, x.size(1), probability=0.25)

    def per_axis(low: int, high: int) -> Any:
        return draw.integers(spatial, low, high) if draw.chance(0.3) else draw.integer(low, high)

    options = {
        "stride": draw.optional(lambda: per_axis(1, 2)),
        "padding": draw.optional(lambda: per_axis(0, 1)),
        "dilation": draw.optional([2], 0.15),
        "groups": draw.optional([groups], 0.1 if groups == 1 else 1),
        "bias": draw.optional([False], 0.3),
    }
    if "Transpose" in name:
        options["output_padding"] = draw.optional([1], 0.3 if options["stride"] == 2 else 0)
    else:
        options["per_channel"] = draw.optional([True])
    return _call(draw, x, name, x.size(1), max(groups, 1) * draw.integer(1, 3), per_axis(1, 3), **options)


@undefined(
    "a quantized convolution does not refuse a kernel that is larger than its padded input",
    *(f"quantized::conv{n}d{activation}" for n in (1, 2, 3) for activation in ("", "_relu")),
)
def _kernel_is_too_large(call: Arguments) -> bool:
    packed, sides = call["packed_weight"], np.array(call["qx"].shape[2:])
    # One of a single dimension is packed as one of two.
    kernel, padding, dilation = (
        np.array(one[-len(sides) :]) for one in (packed.unpack()[0].shape, packed.padding(), packed.dilation())
    )
    return bool((dilation * (kernel - 1) + 1 > sides + 2 * padding).any())


def _declare(kernel: str, name: str, declaration: Any, **given: Any) -> None:
    op(f"quantized_{kernel}: torch.ops.quantized.{kernel}")(partial(declaration, name=name, **given))
    declare_layer(name, f"quantized_{kernel}")


_declare("linear", "quantized.Linear", _linear)
_declare("linear_relu", "intrinsic.quantized.LinearReLU", _linear)
for _n in (1, 2, 3):
    _declare(f"conv{_n}d", f"quantized.Conv{_n}d", _convolution, spatial=_n)
    _declare(f"conv{_n}d_relu", f"intrinsic.quantized.ConvReLU{_n}d", _convolution, spatial=_n)
    _declare(f"conv_transpose{_n}d", f"quantized.ConvTranspose{_n}d", _convolution, spatial=_n)
