"""Convolutions, pools, and the ops that sample a picture."""

import math
from typing import Any

import numpy as np

from generators.catalogue import OMIT
from generators.grow.draw import Shape, Value, require
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import NodeDraw, Operands
from generators.program.dtypes import FLOATS

_COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def window(draw: NodeDraw, x: Value, auto_pads: bool = True) -> dict[str, Any]:
    """The attributes of one that fits, and whose pads are smaller than it is."""
    lengths = x.shape[2:]
    kernel = tuple(draw.integer(1, min(length, 3)) for length in lengths)
    spread = tuple(
        draw.integer(1, 2 if 2 * size - 1 <= length else 1) for size, length in zip(kernel, lengths, strict=True)
    )
    attributes = {"kernel_shape": kernel, "dilations": draw.optional([spread])}
    attributes["strides"] = draw.optional([draw.integers(len(lengths), 1, 3)], 0.5)
    if auto_pads and draw.chance(0.3):
        return attributes | {"auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attributes | {"pads": draw.optional([tuple(draw.integer(0, size - 1) for size in kernel * 2)], 0.5)}


def filters(draw: NodeDraw, x: Value) -> tuple[Shape, dict[str, Any]]:
    """The shape of a convolution's weights, and its attributes."""
    groups, attributes = (
        draw.choice([count for count in (1, 1, 2, x.shape[1]) if x.shape[1] % count == 0]),
        window(draw, x),
    )
    shape = (groups * draw.integer(1, 2), x.shape[1] // groups, *attributes["kernel_shape"])
    return shape, attributes | {"kernel_shape": draw.optional([shape[2:]]), "group": groups if groups > 1 else OMIT}


@node("Conv")
def convolution(draw: NodeDraw) -> Operands:
    x = draw.picture()
    shape, attributes = filters(draw, x)
    return Operands(x, draw.beside(x, shape), B=draw.maybe_beside(x, shape[:1]), **attributes)


@node("ConvTranspose")
def transposed_convolution(draw: NodeDraw) -> Operands:
    x = draw.picture()
    shape, attributes = filters(draw, x)
    groups, each = x.shape[1] // shape[1], draw.integer(1, 2)
    if draw.opset < 11:  # the first version's text swaps the two kinds of SAME
        attributes.pop("auto_pad", None)
    if attributes["strides"] is not OMIT and "auto_pad" not in attributes:
        attributes["output_padding"] = draw.optional([tuple(draw.integer(0, one - 1) for one in attributes["strides"])])
    weights = draw.beside(x, (x.shape[1], each, *shape[2:]))
    return Operands(x, weights, B=draw.maybe_beside(x, (groups * each,)), **attributes)


@node("DeformConv")
def deformable_convolution(draw: NodeDraw) -> Operands:
    x, kernel, count = draw.picture(2), draw.integers(2, 1, 2), draw.integer(1, 2)
    pads, strides = draw.integers(4, 0, 1), draw.integers(2, 1, 2)
    out = tuple((x.shape[2 + i] + pads[i] + pads[2 + i] - kernel[i]) // strides[i] + 1 for i in range(2))
    require(min(out) > 0)
    offsets = draw.numbers(draw.randoms(-1.5, 1.5, (x.shape[0], 2 * math.prod(kernel), *out)).round(2), x.dtype)
    mask = draw.maybe_beside(x, (x.shape[0], math.prod(kernel), *out), "fractions")
    attributes = {"pads": pads, "strides": strides, "group": OMIT, "offset_group": OMIT}
    weights = draw.beside(x, (count, x.shape[1], *kernel))
    return Operands(x, weights, offsets, B=draw.maybe_beside(x, (count,)), mask=mask, **attributes)


@node("CausalConvWithState")
def causal_convolution(draw: NodeDraw) -> Operands:
    x, size = draw.picture(1), draw.integer(1, 4)
    batch, channels, _ = x.shape
    optional = {
        "bias": draw.maybe_beside(x, (channels,)),
        "past_state": draw.maybe_beside(x, (batch, channels, size - 1)),
    }
    return Operands(
        x, draw.beside(x, (channels, 1, size)), **optional, activation=draw.optional(["silu"]), dilation=OMIT
    )


@node("MaxPool AveragePool LpPool")
def pool(draw: NodeDraw) -> Operands:
    """Before opset 22, the spec gives `ceil_mode` beside `auto_pad` two meanings. Ties leave a position open."""
    x = draw.picture()
    attributes = window(draw, x)
    rounds_up = draw.optional([1]) if "auto_pad" not in attributes else OMIT
    has_no_ties = x.tensor.float().unique().numel() == x.tensor.numel()
    outputs = draw.integer(1, len(draw.schema.outputs)) if has_no_ties else 1
    return Operands(x, **attributes, ceil_mode=rounds_up, p=draw.optional([1, 3]), outputs=outputs)


@node("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def global_pool(draw: NodeDraw) -> Operands:
    return Operands(draw.picture(), p=draw.optional([1, 3]))


@node("MaxUnpool")
def unpool(draw: NodeDraw) -> Operands:
    x = draw.picture()
    kernel = tuple(draw.choice([size for size in (1, 2, 3) if length % size == 0]) for length in x.shape[2:])
    pooled, positions = draw.calls("MaxPool", x, kernel_shape=kernel, strides=kernel, outputs=2)
    return Operands(pooled, positions, kernel_shape=kernel, strides=kernel, output_shape=draw.optional([x.shape]))


@node("Col2Im")
def columns_to_image(draw: NodeDraw) -> Operands:
    image, block, strides, pads = (
        draw.integers(2, 3, 5),
        draw.integers(2, 1, 2),
        draw.integers(2, 1, 2),
        draw.integers(4, 0, 1),
    )
    spread = draw.integers(2, 1, 2)
    counts = ((image[i] + pads[i] + pads[2 + i] - spread[i] * (block[i] - 1) - 1) // strides[i] + 1 for i in range(2))
    x = draw.of(FLOATS, shape=(draw.integer(1, 2), draw.integer(1, 2) * math.prod(block), math.prod(counts)))
    return Operands(x, image_shape=image, block_shape=block, strides=strides, pads=pads, dilations=spread)


@node("Upsample")
def upsample(draw: NodeDraw) -> Operands:
    require(draw.has("scales"))
    return Operands(draw.picture(2), scales=(1.0, 1.0, *map(float, draw.integers(2, 1, 3))))


@node("Resize")
def resize(draw: NodeDraw) -> Operands:
    """Before opset 11, the spec does not say where a pixel lies."""
    if not draw.has("sizes"):
        return upsample(draw)
    mode = draw.choice(["nearest", "linear", "linear", "cubic"])
    x = draw.picture(2 if mode == "cubic" else 0, () if mode == "nearest" else FLOATS)
    axes = tuple(draw.shuffled(range(2, x.rank))) if draw.has("axes") and draw.chance(0.3) else OMIT
    kept = x.shape[:2] if axes is OMIT else ()
    coordinates = draw.optional(
        [*_COORDINATES, "tf_crop_and_resize", *["half_pixel_symmetric"] * (draw.opset >= 19)], 0.7
    )
    nothing = () if draw.schema.requires("roi") else OMIT
    keywords: dict[str, Any] = {"roi": nothing, "scales": nothing, "extrapolation_value": OMIT}
    if draw.chance(0.5) and coordinates != "tf_crop_and_resize":
        keywords["scales"] = (*[1.0] * len(kept), *(draw.choice([2.0, 0.5, 1.5, 0.75, 3.0, 1.0]) for _ in x.shape[2:]))
    else:
        keywords["sizes"] = (*kept, *draw.integers(x.rank - 2, 1, 8))
        keywords["keep_aspect_ratio_policy"] = OMIT if kept else draw.optional(["not_larger", "not_smaller"])
    if coordinates == "tf_crop_and_resize":
        starts, ends = ([draw.choice(some) for _ in x.shape[2:]] for some in ([0.0, 0.25, -0.3], [1.0, 0.75, 1.3]))
        keywords["roi"] = (*[0.0] * len(kept), *starts, *[1.0] * len(kept), *ends)
        keywords["extrapolation_value"] = draw.optional([5.0])
    keywords["nearest_mode"] = draw.optional(_ROUNDINGS, 0.7) if mode == "nearest" else OMIT
    keywords["antialias"] = OMIT if mode == "nearest" else draw.optional([1], 0.25)
    keywords["cubic_coeff_a"] = draw.optional([-0.5]) if mode == "cubic" else OMIT
    keywords["exclude_outside"] = draw.optional([1]) if mode == "cubic" else OMIT
    return Operands(x, mode=mode, axes=axes, coordinate_transformation_mode=coordinates, **keywords)


@node("GridSample")
def grid_sample(draw: NodeDraw) -> Operands:
    is_renamed = draw.opset >= 20
    spatial = draw.choice([2, 2, 3]) if is_renamed else 2
    x = draw.picture(spatial, FLOATS)
    grid = draw.numbers(draw.randoms(-1.4, 1.4, (x.shape[0], *draw.integers(spatial, 1, 3), spatial)).round(3), x.dtype)
    modes = ["linear", "nearest", "cubic"] if is_renamed else ["bilinear", "nearest", "bicubic"]
    padding = draw.optional(["border", "reflection", "zeros"], 0.7)
    return Operands(x, grid, mode=draw.optional(modes if spatial == 2 else modes[:2], 0.7), padding_mode=padding)


@node("AffineGrid")
def affine_grid(draw: NodeDraw) -> Operands:
    spatial, batch = draw.integer(2, 3), draw.integer(1, 2)
    return Operands(draw.data(shape=(batch, spatial, spatial + 1)), size=(batch, 1, *draw.integers(spatial, 2, 4)))


def _boxes(draw: NodeDraw, shape: Shape) -> np.ndarray:
    """Each has its lower corner first."""
    corners = draw.randoms(0, 3, (*shape, 2))
    return np.concatenate([corners, corners + draw.randoms(1, 3, (*shape, 2))], -1).round(2)


@node("RoiAlign")
def roi_align(draw: NodeDraw) -> Operands:
    x, count = draw.picture(2), draw.integer(1, 3)
    sizes = {name: draw.optional([2, 3], 0.6) for name in ("output_height", "output_width", "sampling_ratio")}
    modes = {"mode": draw.optional(["max"]), "coordinate_transformation_mode": draw.optional(["output_half_pixel"])}
    boxes = draw.numbers(_boxes(draw, (count,)), x.dtype)
    return Operands(x, boxes, draw.positions(x.shape[0], (count,)), **sizes, **modes)


@node("MaxRoiPool")
def roi_pool(draw: NodeDraw) -> Operands:
    x = draw.picture(2)
    boxes = np.concatenate([np.zeros((2, 1)), _boxes(draw, (2,)).round()], -1)
    return Operands(x, draw.numbers(boxes, x.dtype), pooled_shape=draw.integers(2, 1, 2))


@node("NonMaxSuppression")
def non_max_suppression(draw: NodeDraw) -> Operands:
    batch, classes, count = *draw.integers(2, 1, 2), draw.integer(1, 5)
    boxes = draw.numbers(_boxes(draw, (batch, count)), "float32")
    scores = draw.numbers(draw.randoms(0, 1, (batch, classes, count)), "float32")
    limits = {"iou_threshold": draw.optional([(0.25,), (0.5,)], 0.8), "score_threshold": draw.optional([(0.3,)])}
    return Operands(boxes, scores, max_output_boxes_per_class=draw.optional([(1,), (3,), (9,)], 0.9), **limits)
