"""RNN, GRU and LSTM, their cells, and packed sequences."""

from functools import partial
from typing import Any

from generators.catalogue import OMIT, declare_layer, form
from generators.grow.draw import Draw, Shape, Value
from generators.grow.layers import batch_of_sequences, input_like, new_layer, use
from generators.program.program import Layer

# By op: the layer, and the keywords that make it that op's.
_KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "lstm": ("LSTM", {}),
    "gru": ("GRU", {}),
    "rnn_tanh": ("RNN", {}),
    "rnn_relu": ("RNN", {"nonlinearity": "relu"}),
}


def _stack(draw: Draw, op: str, x: Value, batch_first: bool) -> Layer:
    (name, keywords), hidden = _KINDS[op], draw.integer(1, 4)
    layers = draw.optional(lambda: draw.near(2, 3), 0.3)
    return new_layer(
        draw,
        x.dtype,
        name,
        x.shape[-1],
        hidden,
        num_layers=layers,
        **keywords,
        bias=draw.optional([False], 0.25),
        batch_first=batch_first or OMIT,
        dropout=OMIT if layers is OMIT else draw.optional([0.1], 0.2),
        bidirectional=draw.optional([True], 0.35),
        proj_size=draw.optional(range(1, hidden), 0.3) if name == "LSTM" and hidden > 1 else OMIT,
    )


def _initial_state(draw: Draw, layer: Layer, x: Value, lead: Shape) -> Any:
    hidden: int = layer.args[1]
    h = input_like(draw, x, (*lead, dict(layer.kwargs).get("proj_size") or hidden))
    return (h, input_like(draw, x, (*lead, hidden))) if layer.name.startswith("LSTM") else h


def _run(draw: Draw, layer: Layer, x: Value, batch: Shape) -> list[Value]:
    options = dict(layer.kwargs)
    cells = options.get("num_layers", 1) * (2 if options.get("bidirectional") else 1)
    return use(draw, layer, x, hx=draw.optional(lambda: _initial_state(draw, layer, x, (cells, *batch))))


def _as_state(parts: list[Value]) -> Any:
    return tuple(parts) if len(parts) > 1 else parts[0]


def padded(draw: Draw, op: str) -> None:
    batch_first = draw.chance(0.5)
    x = batch_of_sequences(draw, draw.integer(1, 4), batch_first)
    layer = _stack(draw, op, x, batch_first)
    output, *state = _run(draw, layer, x, (x.shape[0 if batch_first else 1],) if x.rank == 3 else ())
    if draw.chance(0.1):  # the next chunk of a stream
        use(draw, layer, input_like(draw, x, x.shape), hx=_as_state(state))
    elif draw.chance(0.15):  # the last step, for a classifier
        draw.call("getitem", output, (slice(None), -1) if batch_first and x.rank == 3 else (-1,))
        draw.ignore(*state)
    elif draw.chance(0.3):
        draw.ignore(*draw.choice([state, [output]]))


def packed(draw: Draw, ops: tuple[str, ...]) -> None:
    """Pack, a layer of one of these ops or none, and unpack."""
    op = draw.choice(ops)
    arguments = draw.arguments("pack_padded_sequence", None)
    x, batch_first = arguments.args[0], arguments.kwargs.get("batch_first", False)
    time, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    sequence = draw.call("pack_padded_sequence", *arguments.args, **arguments.kwargs)
    if op:
        sequence, *state = _run(draw, _stack(draw, op, x, batch_first), sequence, (batch,))
        if draw.chance(0.15):  # only the last state is wanted
            return
        if draw.chance(0.5):
            draw.ignore(*state)
    _, lengths = draw.calls(
        "pad_packed_sequence",
        sequence,
        batch_first=draw.near(batch_first, not batch_first) or OMIT,
        padding_value=draw.optional([-1.0, 0.5, 0.0], 0.25),
        total_length=draw.optional(lambda: draw.near(draw.extent(x, int(batch_first)), time + 2), 0.3),
    )
    if draw.chance(0.85):
        draw.ignore(lengths)


def cell(draw: Draw, op: str) -> None:
    (name, keywords), width = _KINDS[op], draw.integer(1, 4)
    x = draw.floats([2, 1], draw.near((draw.integer(1, 3), width), (width,)), "ordinary")
    bias = draw.optional([False], 0.25)
    layer = new_layer(draw, x.dtype, f"{name}Cell", x.shape[-1], draw.integer(1, 4), bias=bias, **keywords)
    state = use(draw, layer, x, hx=draw.optional(lambda: _initial_state(draw, layer, x, x.shape[:-1]), 0.6))
    if draw.chance(0.3):  # an unrolled loop
        use(draw, layer, input_like(draw, x, x.shape), hx=_as_state(state))


for _op, (_name, _keywords) in _KINDS.items():
    declare_layer(_name, _op, **_keywords)
    declare_layer(f"{_name}Cell", f"{_op}_cell", **_keywords)
    # Nobody calls `torch.lstm`, and nobody could read its nine positional arguments in a report.
    form(_op, share=0.75)(partial(padded, op=_op))
    form(_op, share=0.25)(partial(packed, ops=(_op,)))
    form(f"{_op}_cell", share=0.6)(partial(cell, op=_op))

form("pack_padded_sequence", "pad_packed_sequence", share=1)(partial(packed, ops=("", "", "lstm", "lstm", *_KINDS)))
