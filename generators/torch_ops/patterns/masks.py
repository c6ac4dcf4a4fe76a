"""Masks and positions, built by arithmetic on integer and bool tensors."""

import math

import ml_dtypes

from generators.catalogue import pattern
from generators.grow.draw import Draw, Value, require
from generators.program.dtypes import FLOATS
from generators.program.program import DType
from generators.torch_ops.patterns.common import either_way, heads, sequence, sizes_of

_ALL = slice(None)


def _padding(draw: Draw, shape: tuple[int, ...]) -> Value:
    """One where there is a token, as a tokenizer gives it."""
    return draw.new(shape, draw.choice(["int64", "int64", "bool", "int32"]), "fractions", "input")


def _inverted(draw: Draw, keep: Value) -> Value:
    if keep.dtype == "bool":
        return draw.call(draw.choice(["bitwise_not", "logical_not"]), keep)
    if draw.chance(0.5):
        return draw.call("eq", keep, 0)
    return draw.call("to", draw.call("sub", 1, keep), DType("bool"))


def _as_bias(draw: Draw, keep: Value, dtype: str) -> Value:
    """Zero where a key is seen, and very negative elsewhere."""
    require(dtype in FLOATS)
    lowest = draw.choice([-1e4, float(ml_dtypes.finfo(dtype).min)])
    if draw.chance(0.6):
        return either_way(draw, "mul", draw.call("sub", 1.0, draw.call("to", keep, DType(dtype))), lowest)
    zeros = draw.call("zeros_like", keep, dtype=DType(dtype))
    return draw.call("masked_fill", zeros, _inverted(draw, keep), draw.choice([lowest, -math.inf]))


def masked_attention(draw: Draw, query: Value, key: Value, value: Value, keep: Value) -> Value:
    if draw.chance(0.4):
        mask = keep if keep.dtype == "bool" and draw.chance(0.6) else _as_bias(draw, keep, query.dtype)
        return draw.call("scaled_dot_product_attention", query, key, value, attn_mask=mask)
    scores = draw.call("matmul", query, draw.call("transpose", key, -2, -1))
    if draw.chance(0.5):
        scores = draw.call(draw.choice(["add", "add_"]), scores, _as_bias(draw, keep, scores.dtype))
    elif keep.dtype == "bool" and draw.chance(0.3):
        scores = draw.call("where", keep, scores, -1e4)
    else:
        scores = draw.call("masked_fill", scores, _inverted(draw, keep), draw.choice([-1e4, -math.inf]))
    return draw.call("matmul", draw.call("softmax", scores, -1), value)


def _distances(draw: Draw, queries: Value, keys: Value) -> Value:
    """How far each key lies before each query, where the queries are the last of the keys."""
    rows = draw.call("arange", *((keys,) if queries is keys else (draw.call("sub", keys, queries), keys)))
    columns = draw.call("getitem", draw.call("arange", keys), (None, _ALL))
    return draw.call("sub", draw.call("getitem", rows, (_ALL, None)), columns)


def causal(draw: Draw, queries: Value, keys: Value) -> Value:
    if draw.chance(0.4):
        ones = draw.call("ones", (queries, keys), dtype=DType(draw.choice(["bool", "bool", "int64", "uint8"])))
        return draw.call("tril", ones, diagonal=0 if queries is keys else draw.call("sub", keys, queries))
    distances = _distances(draw, queries, keys)
    keep = draw.call("ge", distances, 0)
    if draw.chance(0.4):  # a sliding window
        keep = draw.call(draw.choice(["bitwise_and", "mul"]), keep, draw.call("lt", distances, draw.integer(2, 4)))
    return keep


def _keys_and_values(draw: Draw, query: Value) -> list[Value]:
    return [draw.new(query.shape, query.dtype, "ordinary", "input") for _ in range(2)]


@pattern
def padding_mask(draw: Draw) -> None:
    query = heads(draw)
    key, value = _keys_and_values(draw, query)
    keep = draw.call("getitem", _padding(draw, (query.shape[0], query.shape[2])), (_ALL, None, None, _ALL))
    if draw.chance(0.3):
        batch, length = sizes_of(draw, query, 0, 2)
        keep = draw.call("expand", keep, (batch, 1, length, length))
    masked_attention(draw, query, key, value, keep)


@pattern
def causal_mask(draw: Draw) -> None:
    query = heads(draw)
    key, value = _keys_and_values(draw, query)
    length = draw.call("size", query, 2)
    keep = causal(draw, length, length)
    if draw.chance(0.5):
        padding = draw.call("getitem", _padding(draw, (query.shape[0], query.shape[2])), (_ALL, None, None, _ALL))
        keep = either_way(draw, draw.choice(["mul", "bitwise_and", "logical_and"]), keep, padding)
    masked_attention(draw, query, key, value, keep)


@pattern
def masked_mean(draw: Draw) -> None:
    x = sequence(draw)
    if draw.chance(0.5):
        keep = _padding(draw, x.shape[:2])
    else:
        lengths = draw.call("unsqueeze", draw.indices(x.shape[1] + 1, x.shape[:1]), 1)
        keep = draw.call("lt", draw.call("arange", draw.call("size", x, 1)), lengths)
    keep = draw.call("unsqueeze", keep, -1)
    keep = draw.call("type_as", keep, x) if draw.chance(0.4) else keep
    count = draw.call("clamp", draw.call("sum", keep, dim=1), min=draw.choice([1, 1e-9]))
    draw.call("div", draw.call("sum", either_way(draw, "mul", x, keep), dim=1), count)


@pattern
def positions_from_a_mask(draw: Draw) -> None:
    """Counted over the tokens alone: to look up their embeddings, or to find the last one."""
    x = sequence(draw)
    keep = _padding(draw, x.shape[:2])
    if draw.chance(0.35):
        last = draw.call("sub", draw.call("sum", keep, dim=1), 1)
        draw.call("getitem", x, (draw.call("arange", draw.call("size", x, 0)), last))
        return
    counts = draw.call("cumsum", keep, 1)
    if draw.chance(0.5):
        positions = draw.call("mul", draw.call("type_as", counts, keep) if keep.dtype != "bool" else counts, keep)
    else:
        positions = draw.call("masked_fill", draw.call("sub", counts, 1), _inverted(draw, keep), 1)
    draw.call("add", x, draw.call("embedding", positions, draw.fixed(x, (24, x.shape[2]))))


@pattern
def relative_positions(draw: Draw) -> None:
    """A bias for each distance, of which half are negative: by a slope, or from a table."""
    x = sequence(draw)
    length = draw.call("size", x, 1)
    distances = _distances(draw, length, length)
    if draw.chance(0.3):
        bias = either_way(draw, "mul", draw.call("neg", draw.call("abs", distances)), 0.25)
    else:
        if draw.chance(0.5):
            buckets = draw.call("add", draw.call("clamp", distances, min=-2, max=2), 2)
        else:
            ahead = draw.call("mul", draw.call("gt", distances, 0), 3)
            buckets = draw.call("add", ahead, draw.call("remainder", draw.call("floor_divide", distances, 2), 3))
        bias = draw.call("getitem", draw.fixed(x, (6,)), (buckets,))
    draw.call("add", draw.call("matmul", x, draw.call("transpose", x, 1, 2)), bias)


@pattern
def number_on_the_left(draw: Draw) -> None:
    """Python then calls the tensor's reflected method, which has its own way to the result's dtype."""
    x = draw.tensor()
    y = draw.call("gt", x, 0) if draw.chance(0.2) else x
    op = draw.choice(["sub", "sub", "div", "div", "pow", "pow", "mul", "add", "floor_divide", "remainder", "lt"])
    y = draw.call(op, draw.choice([1, 1.0, 2, 0.5, -1, 10.0]), y)
    if draw.chance(0.5):
        either_way(draw, "mul", y, x)
