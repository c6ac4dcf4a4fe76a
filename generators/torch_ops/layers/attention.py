"""MultiheadAttention and the transformer layers, with every form of mask."""

import math
from typing import Any

import numpy as np

from generators.catalogue import OMIT, declare_layer, form
from generators.grow.draw import Draw, Shape, Value, require, resized
from generators.grow.layers import batch_of_sequences, input_like, new_layer, use
from generators.program import values
from generators.program.program import DType

_OP = "multi_head_attention_forward"
_HIDING = (-math.inf, -math.inf, -1e4, -1e9)  # what a float mask adds to the score of a hidden key

for _name in ("MultiheadAttention", "TransformerEncoderLayer", "TransformerDecoderLayer", "Transformer"):
    declare_layer(_name, _OP)


class _Queries:
    """The main operand of one layer, and the other operands that fit it."""

    def __init__(self, draw: Draw) -> None:
        self._draw = draw
        self.batch_first = draw.chance(0.5)
        self.x = batch_of_sequences(draw, draw.choice([4, 4, 2, 6, 8]), self.batch_first)
        self.width = self.x.shape[-1]
        require(self.x.tensor.numel())
        self.heads = draw.choice([count for count in (2, 2, 1, 3, 4) if self.width % count == 0])
        self._time_axis = 1 if self.batch_first and self.x.rank == 3 else 0
        self._batch = (self.x.shape[1 - self._time_axis],) if self.x.rank == 3 else ()
        self._masks_are_bool = draw.chance(0.6)

    def memory(self, width: int | None = None, like: Value | None = None) -> Value:
        length = self._length(like) if like else self._draw.integer(2, 5)
        shape = resized(self.x.shape, self._time_axis, length)
        return input_like(self._draw, self.x, resized(shape, -1, width or self.width))

    def masks(self, keys: Value, mask: str, padding: str, is_causal: str) -> dict[str, Any]:
        """Under the keywords that this layer has for them."""
        draw, found = self._draw, dict[str, Any]()
        if keys is self.x and draw.chance(0.2):
            found = {mask: self._causal(), is_causal: draw.optional([True], 0.6)}
        elif draw.chance(0.3):
            lead = (math.prod(self._batch) * self.heads,) if draw.chance(0.3) else ()
            found = {mask: self._scattered((*lead, self._length(self.x), self._length(keys)))}
        return found | {padding: draw.optional(lambda: self._padding(self._length(keys)), 0.35)}

    def _length(self, sequences: Value) -> int:
        return sequences.shape[self._time_axis]

    def _causal(self) -> Value:
        """Made in the program, so that it stays causal for other inputs."""
        draw, side = self._draw, self._draw.extent(self.x, self._time_axis)
        if self._masks_are_bool:
            square = draw.call("ones", (side, side), dtype=DType("bool"))
        else:
            square = draw.call("full", (side, side), -math.inf, dtype=DType(self.x.dtype))
        return draw.call("triu", square, diagonal=1)

    def _scattered(self, shape: Shape) -> Value:
        draw = self._draw
        if not self._masks_are_bool and draw.chance(0.3):  # a bias, such as one for relative positions
            return draw.new(shape, self.x.dtype, "ordinary")
        hidden = np.array(draw.integers(math.prod(shape), 0, 2)).reshape(shape) == 2
        hidden[..., 0] = False
        if draw.chance(0.3):
            hidden[..., -1, :] = True
        return self._mask(hidden)

    def _padding(self, length: int) -> Value:
        """At the end or at the start of each sequence. One may be nothing but padding."""
        draw = self._draw
        lengths = np.array(draw.integers(math.prod(self._batch), draw.near(1, 0, probability=0.3), length))
        hidden = np.arange(length) >= lengths.reshape(*self._batch, 1)
        return self._mask(hidden[..., ::-1] if draw.chance(0.25) else hidden)

    def _mask(self, hidden: np.ndarray) -> Value:
        draw = self._draw
        if not draw.near(self._masks_are_bool, not self._masks_are_bool, probability=0.05):
            hidden = values.convert(np.where(hidden, draw.choice(_HIDING), 0), self.x.dtype)
        return draw.given(hidden, "buffer" if draw.chance(0.15) else "input")


@form(_OP, share=0.55)
def multihead_attention(draw: Draw) -> None:
    queries = _Queries(draw)
    x = key = value = queries.x
    if draw.chance(0.2):
        key = queries.memory(draw.integer(1, 4))
        value = queries.memory(draw.integer(1, 4), like=key)
    elif draw.chance(0.35):
        key = queries.memory()
        value = queries.memory(like=key) if draw.chance(0.3) else key
    widths = {name: one.shape[-1] for name, one in (("kdim", key), ("vdim", value)) if one.shape[-1] != queries.width}
    options = {
        "dropout": draw.optional([0.1], 0.1),
        "bias": draw.optional([False], 0.2),
        "add_bias_kv": draw.optional([True], 0.12),
        "add_zero_attn": draw.optional([True], 0.12),
        **widths,
        "batch_first": queries.batch_first or OMIT,
    }
    layer = new_layer(draw, x.dtype, "MultiheadAttention", queries.width, queries.heads, **options)
    masks = queries.masks(key, "attn_mask", "key_padding_mask", "is_causal")
    weights = {"need_weights": False} if draw.chance(0.5) else {"average_attn_weights": draw.optional([False])}
    _, *scores = use(draw, layer, x, key, value, **masks, **weights)
    if draw.chance(0.4):
        draw.ignore(*scores)


def _block_options(draw: Draw, queries: _Queries) -> dict[str, Any]:
    return {
        "activation": draw.optional(["gelu"]),
        "layer_norm_eps": draw.optional([1e-3, 1e-12], 0.15),
        "batch_first": queries.batch_first or OMIT,
        "norm_first": draw.optional([True]),
        "bias": draw.optional([False], 0.2),
    }


@form(_OP, share=0.2)
def encoder_layer(draw: Draw) -> None:
    queries = _Queries(draw)
    x, sizes = queries.x, (queries.width, queries.heads, draw.integer(2, 4))
    layer = new_layer(draw, x.dtype, "TransformerEncoderLayer", *sizes, **_block_options(draw, queries))
    masks = queries.masks(x, "src_mask", "src_key_padding_mask", "is_causal")
    y = use(draw, layer, x, **masks)[0]
    if draw.chance(0.1):  # weights that are shared across depth
        use(draw, layer, y, **masks)


@form(_OP, share=0.1)
def decoder_layer(draw: Draw) -> None:
    """Now and then behind an encoder, as a whole `nn.Transformer`."""
    queries = _Queries(draw)
    x, memory, options = queries.x, queries.memory(), _block_options(draw, queries)
    masks = queries.masks(x, "tgt_mask", "tgt_key_padding_mask", "tgt_is_causal")
    masks |= queries.masks(memory, "memory_mask", "memory_key_padding_mask", "memory_is_causal")
    sizes, inner = (queries.width, queries.heads), draw.integer(2, 4)
    if draw.chance(0.25):
        layer = new_layer(draw, x.dtype, "Transformer", *sizes, 1, 1, inner, **options)
        use(draw, layer, memory, x, src_key_padding_mask=masks["memory_key_padding_mask"], **masks)
    else:
        use(draw, new_layer(draw, x.dtype, "TransformerDecoderLayer", *sizes, inner, **options), x, memory, **masks)
