"""Embeddings and bags of them."""

from typing import Any

import numpy as np

from generators.catalogue import OMIT, declare_layer, form
from generators.grow.draw import Draw, Value, require
from generators.grow.layers import new_layer, use

declare_layer("Embedding", "embedding")
declare_layer("EmbeddingBag", "embedding_bag")


def _tokens(draw: Draw) -> tuple[Value, int]:
    """With the size of their vocabulary. After other calls, they are the likeliest under an earlier result."""
    if scores := draw.at_hand():
        require(scores.rank and scores.shape[-1])
        return draw.call("argmax", scores, dim=-1), scores.shape[-1]
    count, shape = draw.integer(2, 5), draw.integers(draw.choice([2, 1]), 1, 4)
    tokens = np.array(draw.integers(int(np.prod(shape)), 0, count - 1), draw.near("int64", "int32"))
    return draw.given(tokens.reshape(shape), "input"), count


def _padding_index(draw: Draw, count: int) -> int:
    return draw.optional([0, 0, count - 1, -1], 0.35)


@form("embedding", share=0.5)
def embedding(draw: Draw) -> None:
    tokens, count = _tokens(draw)
    padding = _padding_index(draw, count)
    layer = new_layer(draw, draw.float_dtype(), "Embedding", count, draw.integer(1, 4), padding_idx=padding)
    use(draw, layer, tokens)


@form("embedding_bag", share=0.5)
def embedding_bag(draw: Draw) -> None:
    (tokens, count), dtype = _tokens(draw), draw.float_dtype()
    mode, is_closed = draw.optional(["sum", "sum", "max"], 0.7), draw.chance(0.25)
    options = {"mode": mode, "include_last_offset": is_closed or OMIT, "padding_idx": _padding_index(draw, count)}
    layer = new_layer(draw, dtype, "EmbeddingBag", count, draw.integer(1, 4), **options)
    operands: dict[str, Any] = {}
    if tokens.rank == 1:
        starts = [0, *sorted(draw.integers(draw.integer(0, 2), 0, tokens.shape[0]))]  # a bag may be empty
        operands["offsets"] = draw.given(np.array([*starts, *tokens.shape] if is_closed else starts, tokens.dtype))
    if mode == "sum":
        operands["per_sample_weights"] = draw.optional(lambda: draw.new(tokens.shape, dtype, "ordinary", "input"))
    use(draw, layer, tokens, **operands)
