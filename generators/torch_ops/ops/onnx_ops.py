"""`torch.onnx.ops`: ONNX operators that a model calls by name, with PyTorch's own version of each for eager runs."""

import onnx
import torch

from generators.catalogue import OMIT, Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import corrupts_memory, is_finite, undefined
from generators.grow.draw import Draw, Value, require


def _heads(draw: Draw) -> tuple[Value, int, int, int]:
    """A tensor of batch, heads, length and width, or one with its heads side by side; and those last three."""
    batch, heads, length, width = draw.integer(1, 2), draw.choice([2, 1, 4]), draw.integer(1, 4), draw.choice([4, 2, 8])
    x = draw.floats([4, 3], (batch, length, heads * width) if draw.chance(0.35) else (batch, heads, length, width))
    if x.rank == 4:
        return x, x.size(1), x.size(2), x.size(3)
    heads = heads if x.size(2) % heads == 0 else 1
    return x, heads, x.size(1), x.size(2) // heads


@op("torch.onnx.ops.rotary_embedding", first_opset=23)
def rotary_embedding(draw: Draw) -> Args:
    x, heads, length, width = _heads(draw)
    require(width and width % 2 == 0)
    rotated = draw.optional(lambda: 2 * draw.integer(1, width // 2), 0.3)
    half, places = (width if rotated is OMIT else rotated) // 2, length + draw.integer(0, 3)
    positions = draw.optional(lambda: draw.indices(places, (x.size(0), length)), 0.6)
    shape = (x.size(0), length, half) if positions is OMIT else (places, half)
    return Args(
        x,
        draw.new(shape, x.dtype, "fractions"),
        draw.new(shape, x.dtype, "fractions"),
        position_ids=positions,
        interleaved=draw.flag(),
        num_heads=heads if x.rank == 3 else draw.optional([heads], 0.15),
        rotary_embedding_dim=rotated,
    )


@op("torch.onnx.ops.attention", first_opset=23)
def attention(draw: Draw) -> Args:
    query, heads, length, width = _heads(draw)
    batch, shared = query.size(0), heads // 2 if heads % 2 == 0 and draw.chance(0.3) else heads
    keys, past = length if draw.chance(0.5) else draw.integer(1, 4), draw.near(0, 1, 3, probability=0.3)
    widths = width, draw.near(width, 3)

    def new(*shape: int) -> Value:
        return draw.new(shape, query.dtype, "ordinary")

    key, value = (new(batch, shared, keys, w) if query.rank == 4 else new(batch, keys, shared * w) for w in widths)
    past_key, past_value = (new(batch, shared, past, w) if past else OMIT for w in widths)
    scores = (*draw.choice([(), (batch, 1), (batch, heads)]), length, past + keys)
    mask = draw.optional(lambda: draw.mask(scores) if draw.chance(0.5) else new(*scores))
    return Args(
        query,
        key,
        value,
        attn_mask=mask,
        past_key=past_key,
        past_value=past_value,
        is_causal=draw.flag() if mask is OMIT else OMIT,
        q_num_heads=heads if query.rank == 3 else OMIT,
        kv_num_heads=shared if query.rank == 3 else OMIT,
        qk_matmul_output_mode=draw.optional([1, 2, 3], 0.2),
        scale=draw.optional([0.5, 1.0, 2.0], 0.3),
        softcap=draw.optional([2.0, 30.0], 0.2),
        softmax_precision=draw.optional([onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE], 0.1),
    )


@undefined("attention's kernels differ on inf and NaN", "onnx::Attention")
def attends_to_non_finite(call: Arguments) -> bool:
    given = (call[name] for name in ("Q", "K", "V", "past_key", "past_value"))
    return not is_finite(*(tensor for tensor in given if tensor is not None))


@undefined("ONNX's Attention does not take these arguments", "onnx::Attention")
def is_not_as_onnx_has_it(call: Arguments) -> bool:
    """PyTorch's version checks little, but the call stands for the ONNX node and has its rules."""
    query, key, value, mask, past = call["Q"], call["K"], call["V"], call["attn_mask"], call["past_key"]
    keys = key.shape[-2] + (0 if past is None else past.shape[-2])
    return (
        (past is None) != (call["past_value"] is None)
        or len({(one.ndim, one.shape[0], one.dtype) for one in (query, key, value)}) > 1
        or any(one is not None and one.dtype != query.dtype for one in (past, call["past_value"]))
        or (mask is not None and (mask.ndim < 2 or mask.shape[-1] != keys))
        or not query.is_floating_point()
    )


@corrupts_memory("the heads of attention do not fit", "Attention")
def heads_do_not_fit(call: Arguments) -> bool:
    query, key, value = call["Q"], call["K"], call["V"]
    return not (query.numel() and key.numel() and value.numel()) or key.shape[:-1] != value.shape[:-1]


@undefined("ONNX's RotaryEmbedding does not take these arguments", "onnx::RotaryEmbedding")
def rotates_not_as_onnx_does(call: Arguments) -> bool:
    x, positions = call["x"], call["position_ids"]
    return (
        len({x.dtype, call["cos_cache"].dtype, call["sin_cache"].dtype}) > 1
        or not x.is_floating_point()
        or call["cos_cache"].shape != call["sin_cache"].shape
        or (x.ndim == 4 and call["num_heads"] not in (0, x.shape[1]))
        or (positions is not None and (positions.dtype != torch.int64 or bool((positions < 0).any())))
    )
