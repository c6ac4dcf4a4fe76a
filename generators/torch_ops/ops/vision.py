"""torchvision's ops. They are in the catalogue only where it imports."""

from functools import partial
from typing import Any

import numpy as np
import torch

from generators import catalogue
from generators.catalogue import OMIT, Args, precondition
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import corrupts_memory, has_repeats, is_finite, of_another_length, otherwise, undefined
from generators.grow.draw import Draw, Value, require
from generators.program import values

op = partial(catalogue.op, needs="torchvision")

_FORMATS = ("xyxy", "xywh", "cxcywh")
_POOLS = ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
_FARTHEST = 1000  # the work of pooling grows with the area of a box


def _boxes(draw: Draw, like: Value | None = None, count: int | None = None) -> Value:
    """Corners in the right order. Made from widths and heights, they stay so in further sets of inputs."""
    shape = (draw.near(draw.integer(1, 6), 0, probability=0.04) if count is None else count, 4)
    sized = draw.new(shape, like.dtype, "positive") if like else draw.floats([2], shape, "positive")
    require(sized.size(1) == 4)
    if _are_boxes(sized.tensor):
        return sized
    if draw.chance(0.5):
        return draw.call("box_convert", sized, "xywh", "xyxy")
    return draw.given(values.convert(_corners(draw, sized.size(0)), sized.dtype), "input")


def _corners(draw: Draw, count: int) -> np.ndarray:
    steps = draw.choice([4, 4, 1])  # to a pixel
    start, size = (np.reshape(draw.integers(2 * count, low, 4 * steps), (count, 2)) / steps for low in (0, 1))
    return np.concatenate([start, start + size], 1)


def _are_boxes(boxes: Any) -> bool:
    is_a_table = torch.is_tensor(boxes) and boxes.ndim == 2 and boxes.shape[1] == 4
    return is_a_table and is_finite(boxes) and bool(((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:])).all())


def _scores(draw: Draw, boxes: Value) -> Value:
    return draw.new(boxes.shape[:1], boxes.dtype, draw.near("fractions", "ordinary", probability=0.3))


def _threshold(draw: Draw) -> float:
    return draw.near(draw.choice([0.5, 0.3, 0.1, 0.7]), 0.0, 1.0)


@op("torchvision.ops.nms")
def nms(draw: Draw) -> Args:
    boxes = _boxes(draw)
    return Args(boxes, _scores(draw, boxes), _threshold(draw))


@op("torchvision.ops.batched_nms")
def batched_nms(draw: Draw) -> Args:
    boxes = _boxes(draw)
    return Args(boxes, _scores(draw, boxes), draw.indices(3, boxes.shape[:1]), _threshold(draw))


@undefined(
    "which boxes are kept is open for equal scores, improper boxes and overlaps at the threshold", "torchvision::nms"
)
def keeps_either(call: Arguments) -> bool:
    boxes, scores = call["dets"].double(), call["scores"]
    if not _are_boxes(boxes) or not is_finite(scores) or has_repeats(scores, 0):
        return True
    overlaps = catalogue.libraries["torchvision"].ops.box_iou(boxes, boxes).triu(1)
    return bool(((overlaps > 0) & ((overlaps - call["iou_threshold"]).abs() < 1e-5)).any())


otherwise("nms")(of_another_length)


@op("torchvision.ops.box_area")
def box_area(draw: Draw) -> Args:
    return Args(_boxes(draw))


@op(*(f"torchvision.ops.{kind}box_iou" for kind in ("", "generalized_", "distance_", "complete_")))
def box_iou(draw: Draw) -> Args:
    boxes = _boxes(draw)
    return Args(boxes, _boxes(draw, boxes))


@op(*(f"torchvision.ops.{kind}_box_iou_loss" for kind in ("generalized", "distance", "complete")))
def box_iou_loss(draw: Draw) -> Args:
    boxes = _boxes(draw)
    return Args(boxes, _boxes(draw, boxes, boxes.size(0)), reduction=draw.optional(["mean", "sum"]))


@op("torchvision.ops.box_convert")
def box_convert(draw: Draw) -> Args:
    return Args(draw.tensor([2], (draw.length(), 4), "positive"), *draw.shuffled(_FORMATS)[:2])


@op("torchvision.ops.clip_boxes_to_image")
def clip_boxes_to_image(draw: Draw) -> Args:
    return Args(draw.tensor([2, 3], (draw.length(), 4)), draw.integers(2, 1, 6))


@op("torchvision.ops.remove_small_boxes")
def remove_small_boxes(draw: Draw) -> Args:
    return Args(_boxes(draw), draw.choice([1.0, 2.0, 0.01]))


@op("torchvision.ops.masks_to_boxes")
def masks_to_boxes(draw: Draw) -> Args:
    return Args(draw.tensor([3], (draw.integer(1, 3), *draw.integers(2, 2, 4)), "ties"))


def _pooling(draw: Draw, is_by_position: bool) -> Args:
    """By position, each cell of the result has channels of its own."""
    size = draw.integer(1, 3) if draw.chance(0.4) else draw.integers(2, 1, 3)
    cells = int(np.prod(np.broadcast_to(size, 2))) if is_by_position else 1
    x = draw.floats([4], (draw.integer(1, 2), cells * draw.integer(1, 2), *draw.integers(2, 3, 7)), "ordinary")
    require(0 < x.size(0) <= 3)
    if draw.chance(0.4):
        regions: Any = [_boxes(draw, x) for _ in range(x.size(0))]
    else:
        count = draw.near(draw.integer(1, 3), 0, probability=0.04)
        table = np.column_stack([draw.integers(count, 0, x.size(0) - 1), _corners(draw, count)])
        regions = draw.given(values.convert(table, x.dtype))
    return Args(x, regions, size, spatial_scale=draw.optional([0.5, 0.25, 2.0], 0.5))


@op("torchvision.ops.roi_align")
def roi_align(draw: Draw) -> Args:
    drawn = _pooling(draw, False)
    return Args(*drawn.args, **drawn.kwargs, sampling_ratio=draw.optional([2, 1, 0, -1], 0.5), aligned=draw.flag())


@op("torchvision.ops.ps_roi_align")
def ps_roi_align(draw: Draw) -> Args:
    drawn = _pooling(draw, True)
    return Args(*drawn.args, **drawn.kwargs, sampling_ratio=draw.optional([2, 1, -1], 0.5))


op("torchvision.ops.roi_pool")(partial(_pooling, is_by_position=False))
op("torchvision.ops.ps_roi_pool")(partial(_pooling, is_by_position=True))


@precondition(*_POOLS)
def regions_fit(x: Any, regions: Any, size: Any) -> bool:
    sides = size if isinstance(size, tuple) else (size, size)
    if not torch.is_tensor(x) or x.ndim != 4 or not x.numel() or not all(type(s) is int and s > 0 for s in sides):
        return False
    is_a_table = torch.is_tensor(regions) and regions.ndim == 2
    tables = [regions[:, 1:]] if is_a_table else regions
    return isinstance(tables, list) and all(_are_boxes(one) and bool((one < _FARTHEST).all()) for one in tables)


@corrupts_memory("a region names an image that is not in the batch", *_POOLS)
def names_no_image(call: Arguments) -> bool:
    images = call["rois"][:, 0]
    return not bool(((images >= 0) & (images < len(call["input"]))).all())


@op("torchvision.ops.deform_conv2d")
def deform_conv2d(draw: Draw) -> Args:
    x = draw.floats([4], (draw.integer(1, 2), draw.choice([1, 2, 4]), *draw.integers(2, 3, 6)), "ordinary")
    groups, offset_groups = (draw.near(1, 2, probability=0.3) if x.size(1) % 2 == 0 else 1 for _ in range(2))
    kernel = draw.integers(2, 1, 3)
    ranges = {"stride": (1, 2), "padding": (0, 2), "dilation": (1, 2)}
    options = {name: draw.optional(partial(draw.integers, 2, *ends)) for name, ends in ranges.items()}
    stride, padding, dilation = (np.array(ranges[name][0] if v is OMIT else v) for name, v in options.items())
    sides = ((np.array(x.shape[2:]) + 2 * padding - dilation * (np.array(kernel) - 1) - 1) // stride + 1).tolist()
    require(min(sides) > 0)
    points, channels = offset_groups * kernel[0] * kernel[1], groups * draw.integer(1, 2)
    return Args(
        x,
        draw.new((x.size(0), 2 * points, *sides), x.dtype, draw.choice(["fractions", "ordinary"]), "input"),
        draw.weight(x, (channels, x.size(1) // groups, *kernel)),
        bias=draw.optional(lambda: draw.weight(x, (channels,)), 0.5),
        mask=draw.optional(lambda: draw.new((x.size(0), points, *sides), x.dtype, "fractions"), 0.5),
        **options,
    )


@precondition("deform_conv2d")
def offsets_fit(x: Any, offset: Any, weight: Any) -> bool:
    """The kernel divides by the number of groups, and takes an offset for a position."""
    if not all(torch.is_tensor(one) and one.ndim == 4 and one.numel() for one in (x, offset, weight)):
        return False
    return x.shape[1] >= weight.shape[1] and bool((offset.abs() < _FARTHEST).all())
