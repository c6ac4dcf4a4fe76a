"""Attention, recurrence and packed sequences. These are the calls that `nn.LSTM` and its kin make."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from generators.catalogue import OMIT, Args, op, precondition
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import corrupts_memory, is_integer
from generators.grow.draw import Draw, Shape, Value, require
from generators.program import values


def _float_mask(draw: Draw, query: Value, shape: Shape) -> Value:
    """Mostly as models make it: zero where a key is seen. Padding may hide every key from a query."""
    require(query.tensor.is_floating_point())
    if draw.chance(0.25) or not shape or 0 in shape:  # a bias, such as one for relative positions
        return draw.like(query, shape)
    hidden = np.reshape(draw.integers(math.prod(shape), 0, 2), shape) == 2
    if draw.chance(0.5):
        hidden.reshape(-1, shape[-1])[-1] = True
    hiding = draw.near(-math.inf, torch.finfo(query.tensor.dtype).min, -1e4, probability=0.4)
    return draw.given(values.convert(np.where(hidden, hiding, 0.0), query.dtype), "input")


@op("F.scaled_dot_product_attention")
def attention(draw: Draw) -> Args:
    shape = (draw.integer(1, 2), draw.choice([1, 2, 4]), draw.integer(1, 4), draw.near(draw.choice([2, 4, 8]), 64))
    query = draw.floats([4, 3, 2, 5], shape[draw.choice([0, 0, 0, 1, 2]) :], "ordinary")
    *lead, length, width = query.shape
    grouped = len(lead) > 0 and lead[-1] % 2 == 0 and draw.chance(0.3)
    shared = [*lead[:-1], lead[-1] // 2] if grouped else draw.near(lead, [1] * len(lead), probability=0.05)
    keys = length if draw.chance(0.5) else draw.integer(1, 5)
    key = draw.like(query, (*shared, keys, width), "ordinary")
    value = draw.like(query, (*shared, keys, draw.near(width, 3, probability=0.25)), "ordinary")
    mask, causal = OMIT, OMIT
    if draw.chance(0.5):
        scores = draw.broadcastable((*lead, length, keys)) if draw.chance(0.6) else (length, keys)
        mask = draw.mask(scores) if draw.chance(0.4) else _float_mask(draw, query, scores)
    else:
        causal = draw.flag()
    scale = draw.optional([0.5, 1.0, 2.0, -1.0, 0.0], 0.3)
    return Args(query, key, value, attn_mask=mask, is_causal=causal, scale=scale, enable_gqa=grouped or OMIT)


@op("F.multi_head_attention_forward")
def multi_head_attention(draw: Draw) -> Args:
    x = draw.floats([3, 2], (draw.integer(1, 3), *draw.shape([1, 1, 0]), draw.choice([2, 4, 8])), "ordinary")
    length, width = x.shape[0], x.shape[-1]
    require(0 < width <= 16)
    memory = x if draw.chance(0.6) else draw.like(x, (draw.integer(1, 3), *x.shape[1:]), "ordinary")
    biased = draw.chance(0.7)
    inward = draw.fixed(x, (3 * width, width), "fractions"), draw.fixed(x, (3 * width,)) if biased else None
    outward = draw.fixed(x, (width, width)), draw.fixed(x, (width,)) if biased else None
    options = {
        "key_padding_mask": draw.optional(lambda: draw.mask((*x.shape[1:-1], memory.shape[0])), 0.25),
        "attn_mask": draw.optional(lambda: draw.like(x, (length, memory.shape[0]), "ordinary"), 0.25),
        "need_weights": draw.optional([False]),
        "average_attn_weights": draw.optional([False], 0.3),
    }
    heads = draw.choice([n for n in (1, 2, 4) if width % n == 0])
    return Args(x, memory, memory, width, heads, *inward, None, None, draw.chance(0.1), 0.0, *outward, False, **options)


def _weights(draw: Draw, x: Value, width: int, hidden: int, gates: int, biased: bool) -> list[Value]:
    shapes = [(gates * hidden, width), (gates * hidden, hidden), *[(gates * hidden,)] * (2 * biased)]
    return [draw.fixed(x, shape, draw.choice(["fractions", "ordinary"])) for shape in shapes]


def _state(draw: Draw, x: Value, shape: tuple[int, ...], gates: int) -> Value | list[Value]:
    parts = [draw.new(shape, x.dtype, "ordinary") for _ in range(2 if gates == 4 else 1)]
    return parts if gates == 4 else parts[0]


def recurrent(draw: Draw, gates: int) -> Args:
    x = draw.floats([3], contents="ordinary")
    require(x.tensor.numel())
    hidden, layers, directions = draw.integer(1, 3), draw.choice([1, 1, 2]), draw.choice([1, 1, 2])
    biased, batch_first = draw.chance(0.7), draw.chance(0.4)
    widths = [hidden * directions if layer else x.shape[2] for layer in range(layers) for _ in range(directions)]
    weights = [weight for width in widths for weight in _weights(draw, x, width, hidden, gates, biased)]
    state = _state(draw, x, (layers * directions, x.shape[0 if batch_first else 1], hidden), gates)
    return Args(x, state, weights, biased, layers, draw.near(0.0, 0.5), False, directions == 2, batch_first)


def cell(draw: Draw, gates: int) -> Args:
    x, hidden = draw.floats([2], contents="ordinary"), draw.integer(1, 3)
    state = _state(draw, x, (x.shape[0], hidden), gates)
    return Args(x, state, *_weights(draw, x, x.shape[1], hidden, gates, draw.chance(0.7)))


for _name, _gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
    op(f"torch.{_name}")(partial(recurrent, gates=_gates))
    op(f"torch.{_name}_cell")(partial(cell, gates=_gates))


def _fits(x: Any, state: Any, weights: Any, biased: bool, layers: int, directions: int, batch: int) -> bool:
    """`nn.LSTM` and its kin check these themselves, so the functions under them do not."""
    states = state if isinstance(state, list | tuple) else [state]
    if not weights or not all(torch.is_tensor(one) and one.ndim for one in [x, *states, *weights]):
        return False
    output, hidden, rows = states[0].shape[-1], states[-1].shape[-1], weights[0].shape[0]
    projection = [(output, hidden)] if output != hidden and x.ndim == 3 else []
    biases = [(rows,), (rows,)] if biased else []
    widths = [output * directions if layer else x.shape[-1] for layer in range(layers) for _ in range(directions)]
    shapes = [shape for width in widths for shape in [(rows, width), (rows, output), *biases, *projection]]
    return (
        rows in ((4 * hidden,) if len(states) == 2 else (hidden, 3 * hidden))
        and [weight.shape for weight in weights] == shapes
        and all(part.shape[:-1] == (layers * directions, batch)[1 - x.ndim :] for part in states)
        and (output == hidden or bool(projection))
        and all(tensor.dtype == x.dtype and tensor.numel() for tensor in [x, *states, *weights])
    )


@precondition("lstm", "gru", "rnn_tanh", "rnn_relu")
def layers_fit(x: Any, state: Any, weights: Any, biased: bool, layers: int, *flags: Any) -> bool:
    if len(flags) != 4 or not torch.is_tensor(x):
        return False
    _, train, bidirectional, batch_first = flags
    if x.ndim != 3 or train or not isinstance(weights, list | tuple):
        return False
    return _fits(x, state, weights, biased, layers, 2 if bidirectional else 1, x.shape[0 if batch_first else 1])


@precondition("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell")
def cell_fits(x: Any, state: Any, *weights: Any) -> bool:
    return torch.is_tensor(x) and x.ndim == 2 and _fits(x, state, weights, len(weights) == 4, 1, 1, x.shape[0])


@op("nn.utils.rnn.pack_padded_sequence")
def pack(draw: Draw) -> Args:
    """Its result is no tensor, so only its form in `layers/` draws it, with the calls that follow."""
    batch_first, batch, time = draw.chance(0.6), draw.integer(1, 3), draw.integer(2, 5)
    x = draw.floats([3], (*((batch, time) if batch_first else (time, batch)), draw.integer(1, 3)), "ordinary")
    time, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    lengths, is_sorted = list(draw.integers(batch, 1, time)), draw.chance(0.5)
    if batch and draw.chance(0.6):  # or else the batch may be padded beyond its longest sequence
        lengths[draw.integer(0, batch - 1)] = time
    if is_sorted:
        lengths.sort(reverse=True)
    given = draw.given(np.array(lengths, "int64"), "constant" if draw.chance(0.1) else "input")
    return Args(x, given, batch_first=batch_first or OMIT, enforce_sorted=OMIT if is_sorted else False)


@precondition("pack_padded_sequence")
def lengths_are_whole(x: Any, lengths: Any) -> bool:
    """It would round any others, as nothing promises."""
    return is_integer(lengths)


@op("nn.utils.rnn.pad_packed_sequence")
def unpack(draw: Draw) -> Args:
    packing = pack(draw)
    sequence = draw.call("pack_padded_sequence", *packing.args, **packing.kwargs)
    return Args(sequence, batch_first=packing.kwargs.get("batch_first", OMIT))


@corrupts_memory("the lengths do not fit the padded batch", "_pack_padded_sequence")
def lengths_do_not_fit(call: Arguments) -> bool:
    x, lengths = call["input"], call["lengths"]
    return x.ndim < 2 or bool((lengths > x.shape[1 if call["batch_first"] else 0]).any())


@corrupts_memory("the keys or values do not fit the queries", "_scaled_dot_product_flash_attention_for_cpu")
def heads_do_not_fit(call: Arguments) -> bool:
    query, key, value = call["query"], call["key"], call["value"]
    if not (query.numel() and key.numel()):
        return True
    return bool(key.shape[:3] != value.shape[:3] or query.shape[0] != key.shape[0] or query.shape[1] % key.shape[1])
