"""Sizes as real code uses them: rounded up, subtracted, bounded, read from a result, or taken from the data."""

from typing import Any

from generators.catalogue import OMIT, pattern
from generators.grow.draw import Draw, Value, require
from generators.grow.size_arithmetic import divided_up, short_of_a_multiple, use_size
from generators.torch_ops.patterns.common import sequence, sizes_of


def _picture(draw: Draw) -> Value:
    return draw.floats([4], (draw.integer(1, 2), draw.choice([2, 3]), *draw.shuffled([4, 5, 6, 7, 8])[:2]), "ordinary")


def _downsampled(draw: Draw, x: Value) -> Value:
    if draw.chance(0.4):
        weight = draw.fixed(x, (x.shape[1], x.shape[1], 3, 3))
        return draw.call("conv2d", x, weight, stride=2, padding=draw.choice([1, 1, 0]))
    return draw.call(draw.choice(["max_pool2d", "avg_pool2d"]), x, 2, ceil_mode=draw.flag())


def _resampling(draw: Draw) -> dict[str, Any]:
    mode = draw.choice(["nearest", "bilinear", "bilinear", "bicubic", "area"])
    return {"mode": mode, "align_corners": draw.flag() if mode.startswith("bi") else OMIT}


@pattern
def size_used_again(draw: Draw) -> None:
    """After an op, this asks the exporter's shape inference what the op has made of a dynamic size."""
    x = draw.tensor([1, 2, 3, 4, 5])
    use_size(draw, x, draw.call("size", x, draw.dim(x)))


@pattern
def pad_to_a_multiple(draw: Draw) -> None:
    """Time is cut into blocks, and joined again."""
    x, block = sequence(draw), draw.choice([2, 3, 4])
    batch, length = sizes_of(draw, x, 0, 1)
    pads = (0, 0, *draw.near((0, 1), (1, 0), probability=0.25))
    missing = short_of_a_multiple(draw, length, block)
    y = draw.call("pad", x, tuple(missing if pad else 0 for pad in pads))
    if draw.chance(0.75):
        blocks = -1 if draw.chance(0.5) else divided_up(draw, length, block)
        y = draw.call("reshape", y, (batch, blocks, block, x.shape[2]))
        if draw.chance(0.5):
            y = draw.call("flatten", draw.call("softmax", y, 2), start_dim=1, end_dim=2)
            draw.call("getitem", y, (slice(None), slice(length)))


@pattern
def same_padding(draw: Draw) -> None:
    """As TensorFlow pads: what the last window lacks, with the odd element at the end."""
    x, kernel, stride = _picture(draw), draw.integer(1, 3), draw.choice([2, 2, 3])
    pads: list[Value] = []
    for length in sizes_of(draw, x, *draw.choice([(-1,), (-1, -2)])):
        covered = draw.call("mul", draw.call("sub", divided_up(draw, length, stride), 1), stride)
        lacking = draw.call("sub", draw.call("add", covered, kernel), length)
        lacking = draw.call("sym_max", lacking, 0) if draw.chance(0.6) else lacking
        before = draw.call("floor_divide", lacking, 2)
        pads += [before, draw.call("sub", lacking, before)]
    y = draw.call("pad", x, tuple(pads))
    if draw.chance(0.5):
        draw.call("conv2d", y, draw.fixed(x, (2, x.shape[1], kernel, kernel)), stride=stride)
    else:
        draw.call(draw.choice(["max_pool2d", "avg_pool2d"]), y, kernel, stride=stride)


@pattern
def skip_connection(draw: Draw) -> None:
    """A coarser map is brought back to the size of a finer one, which it misses by one where that is odd."""
    x = _picture(draw)
    y = _downsampled(draw, x)
    if draw.chance(0.5):
        y = draw.call("interpolate", y, size=tuple(sizes_of(draw, x, 2, 3)), **_resampling(draw))
    else:
        y = draw.call("interpolate", y, scale_factor=2.0)
        pads: list[Value] = []
        for dim in (3, 2):
            gap = draw.call("sub", draw.call("size", x, dim), draw.call("size", y, dim))
            before = draw.call("floor_divide", gap, 2)
            pads += [before, draw.call("sub", gap, before)]
        y = draw.call("pad", y, tuple(pads))
    if draw.chance(0.5):
        draw.call("cat", [x, y], dim=1)
    else:
        draw.call("add", x, y)


@pattern
def pooled_context(draw: Draw) -> None:
    """A pyramid's level: pooled to a small grid or a strip, and spread over the picture again."""
    x = _picture(draw)
    grid = draw.choice([1, 2, 3, (None, 1), (1, None), (2, 1)])
    y = draw.call(draw.choice(["adaptive_avg_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d"]), x, grid)
    draw.call("add", x, draw.call("interpolate", y, size=tuple(sizes_of(draw, x, 2, 3)), **_resampling(draw)))


@pattern
def picture_as_tokens(draw: Draw) -> None:
    x = _picture(draw)
    x = _downsampled(draw, x) if draw.chance(0.6) else x
    batch, height, width = sizes_of(draw, x, 0, 2, 3)
    tokens = draw.call("transpose", draw.call("flatten", x, start_dim=2), 1, 2)
    tokens = draw.call("layer_norm", tokens, x.shape[1:2]) if draw.chance(0.5) else draw.call("softmax", tokens, 1)
    draw.call("reshape", draw.call("transpose", tokens, 1, 2), (batch, draw.choice([-1, x.shape[1]]), height, width))


@pattern
def shifted_windows(draw: Draw) -> None:
    x, side = _picture(draw), draw.choice([2, 3])
    height, width = sizes_of(draw, x, 2, 3)
    y = draw.call("pad", x, (0, short_of_a_multiple(draw, width, side), 0, short_of_a_multiple(draw, height, side)))
    y = draw.call("roll", y, (-1, -1), dims=(2, 3)) if draw.chance(0.5) else y
    rows, columns = (draw.call("floor_divide", length, side) for length in sizes_of(draw, y, 2, 3))
    y = draw.call("view", y, (-1, x.shape[1], rows, side, columns, side))
    draw.call("reshape", draw.call("permute", y, (0, 2, 4, 3, 5, 1)), (-1, side * side, x.shape[1]))


@pattern
def crop(draw: Draw) -> None:
    """To the middle, or to the last few steps. The start is negative where the input is the shorter."""
    x, kept = sequence(draw), draw.integer(2, 6)
    length = draw.call("size", x, 1)
    start = draw.call("sub", length, kept)
    start = draw.call("floor_divide", start, 2) if draw.chance(0.5) else start
    start = draw.call("sym_max", start, 0) if draw.chance(0.4) else start
    end = draw.call("add", start, kept) if draw.chance(0.5) else None
    y = draw.call("getitem", x, (slice(None), slice(start, end)))
    if draw.chance(0.4):
        use_size(draw, y, draw.call("size", y, 1))


@pattern
def common_length(draw: Draw) -> None:
    """Two sequences whose lengths vary apart."""
    x = sequence(draw)
    y = draw.new((x.shape[0], draw.integer(3, 9), x.shape[2]), x.dtype, "ordinary", "input")
    lengths = [draw.call("size", one, 1) for one in (x, y)]
    if draw.chance(0.6):
        shorter = draw.call("sym_min", *lengths)
        parts = [draw.call("getitem", one, (slice(None), slice(shorter))) for one in (x, y)]
    else:  # a negative pad cuts
        parts = [x, draw.call("pad", y, (0, 0, 0, draw.call("sub", *lengths)))]
    draw.call(draw.choice(["add", "mul"]), *parts)


@pattern
def best_few(draw: Draw) -> None:
    """At most so many candidates, of all or of those over a threshold."""
    scores = draw.floats([1], (draw.integer(3, 9),), "ordinary")
    scores = draw.call("getitem", scores, (draw.call("gt", scores, -1),)) if draw.chance(0.4) else scores
    draw.calls("topk", scores, draw.call("sym_min", draw.call("size", scores, 0), draw.integer(2, 6)))


@pattern
def size_from_the_data(draw: Draw) -> None:
    """Rows are filtered, and their number is used."""
    x = draw.floats([2], (draw.integer(4, 8), draw.integer(2, 4)), "ordinary")
    keep = draw.call("gt", draw.call("select", x, 1, 0), -1)
    if draw.chance(0.5):
        y = draw.call("getitem", x, (keep,))
    else:
        y = draw.call("index_select", x, 0, draw.call("squeeze", draw.call("nonzero", keep), dim=1))
    use_size(draw, y, draw.call("size", y, 0))


@pattern
def cut_to_the_longest(draw: Draw) -> None:
    x = sequence(draw)
    require(x.shape[0])
    longest = draw.call("max", draw.indices(x.shape[1] + 1, x.shape[:1]))
    longest = draw.call("item", longest) if draw.chance(0.5) else longest
    if draw.chance(0.5):
        draw.call("getitem", x, (slice(None), slice(longest)))
    else:
        draw.call("add", draw.call("unsqueeze", draw.call("arange", longest), 1), draw.call("select", x, 1, 0))
