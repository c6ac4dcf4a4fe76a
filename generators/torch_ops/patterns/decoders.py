"""What a decoder does at each step: it encodes positions, and keeps its keys and values."""

import math

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value, require, resized
from generators.program.program import DType
from generators.torch_ops.patterns.common import heads, sequence, sizes_of
from generators.torch_ops.patterns.masks import causal, masked_attention

_ALL = slice(None)
_EVEN, _ODD = slice(0, None, 2), slice(1, None, 2)
_TABLE_LENGTH = 24  # more than any length that a sequence is run at


@pattern
def growing_cache(draw: Draw) -> None:
    """The past and the new steps have lengths of their own, and the mask has their sum."""
    new = heads(draw)
    past = draw.new(resized(new.shape, 2, draw.choice([9, 10, 0, 11])), new.dtype, "ordinary", "input")
    keys = draw.call("cat", [past, new], dim=draw.choice([2, -2]))
    if draw.chance(0.3):
        keys = draw.call("getitem", keys, (_ALL, _ALL, slice(-draw.integer(8, 16), None)))
    masked_attention(draw, new, keys, keys, causal(draw, draw.call("size", new, 2), draw.call("size", keys, 2)))


@pattern
def written_cache(draw: Draw) -> None:
    """New steps go into a cache of a fixed length, at once or through a view, and the cache is read again."""
    new = heads(draw)
    shape = resized(new.shape, 2, _TABLE_LENGTH)
    layered = draw.chance(0.4)
    whole = draw.call("clone", draw.new((2, *shape) if layered else shape, new.dtype, "ordinary"))
    cache = draw.call("getitem", whole, (draw.integer(0, 1),)) if layered else whole
    start, length = draw.integer(0, 3), draw.call("size", new, 2)
    end = draw.call("add", length, start) if start else length
    way = draw.choice(["slice", "slice", "view", "positions", "index_copy"])
    if way == "slice":
        draw.calls("setitem", cache, (_ALL, _ALL, slice(start, end)), new)
    elif way == "view":
        draw.call(draw.choice(["copy_", "add_"]), draw.call("narrow", cache, 2, start, length), new)
    elif way == "positions":
        draw.calls("setitem", cache, (_ALL, _ALL, draw.call("arange", start, end)), new)
    else:
        draw.call("index_copy_", cache, 2, draw.call("arange", start, end), new)
    seen = draw.call("getitem", whole, (..., slice(end), _ALL))
    draw.call("matmul", new, draw.call("transpose", seen, -2, -1))


@pattern
def running_sum(draw: Draw) -> None:
    """`+=` on a residual, while another name still means the same tensor or a part of it."""
    x = sequence(draw)
    total = draw.call("mul", x, 2)
    other = draw.call("getitem", total, (_ALL, draw.choice([0, -1, slice(1, None)]))) if draw.chance(0.4) else total
    for _ in range(draw.integer(1, 2)):
        step = draw.call("tanh", x) if draw.chance(0.6) else 2
        draw.call(draw.choice(["add_", "add_", "mul_", "sub_", "div_"]), total, step)
    draw.call("relu", other)


def _angles(draw: Draw, length: Value, width: int) -> Value:
    """In float32 whatever the model's dtype: a row for each position, and a column for every second feature."""
    require(width % 2 == 0)
    steps = draw.call("arange", 0, width, 2, dtype=draw.optional([DType("float32")], 0.5))
    if draw.chance(0.6):
        rates = draw.call("div", 1.0, draw.call("pow", draw.choice([10000, 10000.0]), draw.call("div", steps, width)))
    else:
        rates = draw.call("exp", draw.call("mul", steps, -math.log(10000) / width))
    positions = draw.call("arange", length, dtype=draw.optional([DType("float32")], 0.6))
    if draw.chance(0.5):
        return draw.call("outer", positions, rates)
    return draw.call("mul", draw.call("unsqueeze", positions, 1), rates)


def _waves(draw: Draw, x: Value, width: int) -> list[Value]:
    """The cosines and sines for `x`: worked out for its length, or cut from tables."""
    (length,) = sizes_of(draw, x, -2)
    if draw.chance(0.4):
        tables = (draw.fixed(x, (_TABLE_LENGTH, width // 2), "fractions") for _ in range(2))
        return [draw.call("getitem", table, (slice(length),)) for table in tables]
    angles = _angles(draw, length, width)
    waves = [draw.call(op, angles) for op in ("cos", "sin")]
    return waves if x.dtype == "float32" else [draw.call("to", wave, DType(x.dtype)) for wave in waves]


def _twice(draw: Draw, wave: Value) -> Value:
    return draw.call("cat", [wave, wave], dim=-1) if draw.chance(0.5) else draw.call("repeat", wave, (1, 2))


@pattern
def rotary_by_halves(draw: Draw) -> None:
    whole = heads(draw)
    width = draw.near(whole.shape[-1], whole.shape[-1] // 2, probability=0.3)
    x = whole if width == whole.shape[-1] else draw.call("getitem", whole, (..., slice(width)))
    cos, sin = (_twice(draw, wave) for wave in _waves(draw, x, width))
    require(width > 1)
    front, back = draw.calls("chunk", x, 2, dim=-1)
    turned = draw.call("cat", [draw.call("neg", back), front], dim=-1)
    y = draw.call("add", draw.call("mul", x, cos), draw.call("mul", turned, sin))
    if x is not whole:
        draw.call("cat", [y, draw.call("getitem", whole, (..., slice(width, None)))], dim=-1)


@pattern
def rotary_by_pairs(draw: Draw) -> None:
    x = heads(draw)
    cos, sin = _waves(draw, x, x.shape[-1])
    even, odd = (draw.call("getitem", x, (..., part)) for part in (_EVEN, _ODD))
    first = draw.call("sub", draw.call("mul", even, cos), draw.call("mul", odd, sin))
    second = draw.call("add", draw.call("mul", odd, cos), draw.call("mul", even, sin))
    draw.call("flatten", draw.call("stack", [first, second], dim=-1), start_dim=-2)


@pattern
def sinusoids(draw: Draw) -> None:
    x = sequence(draw)
    length = draw.call("size", x, 1)
    angles, table = _angles(draw, length, x.shape[2]), draw.call("new_zeros", x, (length, x.shape[2]))
    for part, op in ((_EVEN, "sin"), (_ODD, "cos")):
        draw.calls("setitem", table, (_ALL, part), draw.call(op, angles))
    draw.call("add", x, table)
