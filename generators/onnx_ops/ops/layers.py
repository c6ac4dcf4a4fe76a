"""Recurrent layers and attention."""

from typing import Any

from generators.catalogue import OMIT
from generators.grow.draw import Shape, require
from generators.onnx_ops.catalogue import node
from generators.onnx_ops.draw import NodeDraw, Operands

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}


@node("RNN GRU LSTM")
def recurrent(draw: NodeDraw) -> Operands:
    name, x, hidden = draw.schema.name, draw.data([3], draw.integers(3, 1, 3), "ordinary"), draw.integer(1, 3)
    require(all(x.shape))
    direction, layout = draw.optional(["reverse", "bidirectional"], 0.5), draw.optional([1], 0.15 * draw.has("layout"))
    steps, batch = x.shape[:2] if layout is OMIT else x.shape[1::-1]
    ways, rows = 2 if direction == "bidirectional" else 1, _GATES[name] * hidden
    state = (ways, batch, hidden) if layout is OMIT else (batch, ways, hidden)
    optional = {"B": (ways, 2 * rows), "initial_h": state, "initial_c": state, "P": (ways, 3 * hidden)}
    keywords = {key: draw.maybe_beside(x, shape, "fractions") for key, shape in optional.items() if draw.has(key)}
    functions = tuple(draw.choice(["Sigmoid", "Tanh", "Relu", "Softsign"]) for _ in range(_ACTIVATIONS[name] * ways))
    return Operands(
        x,
        draw.beside(x, (ways, rows, x.shape[2]), "fractions"),
        draw.beside(x, (ways, rows, hidden), "fractions"),
        **keywords,
        sequence_lens=draw.optional([draw.integers(batch, 1, steps)], 0.2),
        activations=draw.optional([functions], 0.15),
        clip=draw.optional([0.5], 0.1),
        input_forget=OMIT,  # the spec does not say how the gates are coupled
        hidden_size=hidden,
        direction=direction,
        layout=layout,
    )


@node("Attention")
def attention(draw: NodeDraw) -> Operands:
    batch, queries, keys, width = draw.integer(1, 2), *draw.integers(3, 1, 4)
    shared, is_packed, past = draw.integer(1, 2), draw.chance(0.4), draw.choice([0, 0, 2])
    heads, values_width = shared * draw.integer(1, 2), draw.choice([width, 2])

    def shaped(count: int, length: int, size: int) -> Shape:
        return (batch, length, count * size) if is_packed else (batch, count, length, size)

    query = draw.data(shape=shaped(heads, queries, width), contents="ordinary")
    key, value = (draw.beside(query, shaped(shared, keys, size), "fractions") for size in (width, values_width))
    mask = (*draw.choice([(), (1, 1), (batch, heads), (batch, 1)]), queries, keys + past)
    keywords: dict[str, Any] = {"q_num_heads": heads, "kv_num_heads": shared} if is_packed else {}
    keywords["attn_mask"] = draw.optional(lambda: draw.new(mask, draw.choice([query.dtype, "bool"]), "ordinary"))
    if past:
        keywords["past_key"] = draw.beside(query, (batch, shared, past, width), "fractions")
        keywords["past_value"] = draw.beside(query, (batch, shared, past, values_width), "fractions")
    scale, outputs = draw.optional([0.5, 1.0]), draw.choice([3, 3, 4]) if past else 1
    mode = draw.optional([1, 2, 3]) if outputs == 4 else OMIT
    return Operands(query, key, value, **keywords, scale=scale, qk_matmul_output_mode=mode, outputs=outputs)


@node("LinearAttention")
def linear_attention(draw: NodeDraw) -> Operands:
    batch, steps, shared, width = draw.integers(4, 1, 2)
    heads, rule = shared * draw.integer(1, 2), draw.choice(["linear", "gated", "delta", "gated_delta"])
    query = draw.data(shape=(batch, steps, heads * width), contents="ordinary")
    key, value = (draw.beside(query, (batch, steps, shared * width), "fractions") for _ in range(2))
    return Operands(
        query,
        key,
        value,
        past_state=draw.maybe_beside(query, (batch, shared, width, width), "fractions"),
        decay=draw.numbers(draw.randoms(-2, 0, (batch, steps, shared)), query.dtype) if "gated" in rule else OMIT,
        beta=draw.beside(query, (batch, steps, shared), "fractions") if "delta" in rule else OMIT,
        q_num_heads=heads,
        kv_num_heads=shared,
        v_num_heads=OMIT,
        update_rule=rule,
    )


@node("RotaryEmbedding")
def rotary_embedding(draw: NodeDraw) -> Operands:
    (batch, heads, steps), width, is_packed = draw.integers(3, 1, 3), draw.choice([2, 4, 8]), draw.chance(0.4)
    x = draw.data(shape=(batch, steps, heads * width) if is_packed else (batch, heads, steps, width))
    rotated, positions = draw.choice([width, width, 2]), draw.optional(lambda: draw.positions(5, (batch, steps)), 0.6)
    table = (batch, steps, rotated // 2) if positions is OMIT else (5, rotated // 2)
    return Operands(
        x,
        draw.beside(x, table, "fractions"),
        draw.beside(x, table, "fractions"),
        position_ids=positions,
        num_heads=heads if is_packed else OMIT,
        rotary_embedding_dim=rotated if rotated < width else OMIT,
    )
