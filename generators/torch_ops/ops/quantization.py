"""Quantization in its three forms: faked in floats, spelled out on plain integers, and on quantized tensors."""

from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # registers the ops

from generators.catalogue import Args, op
from generators.eager.aten_mode import Arguments
from generators.eager.undefined import corrupts_memory, undefined
from generators.grow.draw import Draw, Value, require
from generators.grow.quantized_operands import (
    DECOMPOSED,
    Grid,
    channel_scales,
    channel_zero_points,
    grid,
    integers_on,
    quantized_tensor,
    to_integers,
)
from generators.program.program import DType, LeafKind

_STORAGE = ("int8", "uint8") * 6 + ("int16", "int32")
_TOO_LARGE = "a quantizer's kernel may pass through an integer that cannot hold the value"
_QUANTIZERS = (
    "quantize_per_tensor", "quantize_per_channel", "fake_quantize_per_tensor_affine_cachemask",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", "fake_quantize_per_channel_affine_cachemask",
)  # fmt: skip
_DECOMPOSED_QUANTIZERS = ("quantized_decomposed::quantize_per_tensor", "quantized_decomposed::quantize_per_channel")
_DECOMPOSED_DEQUANTIZERS = tuple(name.replace("::", "::de") for name in _DECOMPOSED_QUANTIZERS)


def _floats(draw: Draw, ranks: list[int] | None = None) -> Value:
    """Enough elements that some lie beyond the range, and not all on a tie."""
    return draw.floats(ranks, (*draw.shape([0, 1, 1, 2, 3]), draw.integer(2, 6)), "ordinary")


def _scale_and_zero_point(draw: Draw, on: Grid, integer: str) -> tuple[Any, Any]:
    """Numbers, or tensors as an observer holds them."""
    if not draw.chance(0.25):
        return on.scale, on.zero_point
    shape = draw.choice([(), (1,)])
    kind: LeafKind = "input" if draw.chance(0.3) else "buffer"
    scale, zero_point = np.full(shape, on.scale, "float32"), np.full(shape, on.zero_point, integer)
    return draw.given(scale, kind), draw.given(zero_point, kind)


def _axis(draw: Draw, x: Value) -> int:
    return draw.dim(x) if draw.chance(0.3) else draw.integer(0, min(x.rank - 1, 1))


def _out_dtype(draw: Draw) -> DType:
    return draw.optional([DType("float16"), DType("float32"), DType("bfloat16")], 0.2)


# Faked in floats


@op("torch.fake_quantize_per_tensor_affine")
def fake_quantize_per_tensor(draw: Draw) -> Args:
    on = grid(draw, _STORAGE[:-1], narrow=0.4)
    return Args(_floats(draw), *_scale_and_zero_point(draw, on, "int32"), on.low, on.high)


@op("torch.fake_quantize_per_channel_affine")
def fake_quantize_per_channel(draw: Draw) -> Args:
    x, on = _floats(draw, [1, 2, 3, 4]), grid(draw, _STORAGE[:-1], narrow=0.4)
    axis = _axis(draw, x) % x.rank
    scales, zero_points = channel_scales(draw, x.size(axis)), channel_zero_points(draw, x.size(axis), on, "int32")
    return Args(x, scales, zero_points, axis, on.low, on.high)


# Spelled out on plain integers. Two of the names are shared with functions that make a quantized tensor.


@op(f"torch.quantize_per_tensor {DECOMPOSED}.quantize_per_tensor")
def quantize_per_tensor(draw: Draw) -> Args:
    x = _floats(draw)
    if draw.chance(0.25):
        on = grid(draw, ["uint8", "uint8", "int8", "int8", "int32"])
        arguments = Args(x, *_scale_and_zero_point(draw, on, "int64"), DType(f"q{on.dtype}"))
        return arguments.spelled("torch.quantize_per_tensor")
    on = grid(draw, _STORAGE, narrow=0.45)
    return Args(x, *_scale_and_zero_point(draw, on, "int64"), *on.bounds).spelled(f"{DECOMPOSED}.quantize_per_tensor")


@op(f"torch.quantize_per_channel {DECOMPOSED}.quantize_per_channel")
def quantize_per_channel(draw: Draw) -> Args:
    x, is_decomposed = _floats(draw, [1, 2, 3, 4]), not draw.chance(0.1)
    on, axis = grid(draw, _STORAGE, narrow=0.45) if is_decomposed else grid(draw), _axis(draw, x)
    scales = channel_scales(draw, x.size(axis), draw.choice(["float32", "float64"]))
    first = x, scales, channel_zero_points(draw, x.size(axis), on, "int64"), axis
    if is_decomposed:
        return Args(*first, *on.bounds).spelled(f"{DECOMPOSED}.quantize_per_channel")
    return Args(*first, DType(f"q{on.dtype}")).spelled("torch.quantize_per_channel")


def _integers(draw: Draw, on: Grid, ranks: list[int]) -> Value:
    if x := draw.at_hand(lambda one: one.rank in ranks):
        return to_integers(draw, x, on)
    require(draw.first_dtype(["float32"]) in ("float32", *_STORAGE))
    return integers_on(draw, draw.shape(ranks), on, is_input=True)


@op(f"{DECOMPOSED}.dequantize_per_tensor")
def dequantize_per_tensor(draw: Draw) -> Args:
    on = grid(draw, _STORAGE, narrow=0.3)
    x = _integers(draw, on, [1, 2, 2, 3, 4, 0])
    return Args(x, *_scale_and_zero_point(draw, on, "int64"), *on.bounds, out_dtype=_out_dtype(draw))


@op(f"{DECOMPOSED}.dequantize_per_channel")
def dequantize_per_channel(draw: Draw) -> Args:
    on = grid(draw, _STORAGE, narrow=0.3)
    x = _integers(draw, on, [1, 2, 2, 3, 4])
    axis = _axis(draw, x)
    scales = channel_scales(draw, x.size(axis), draw.choice(["float32", "float64"]))
    zero_points = None if draw.chance(0.2) else channel_zero_points(draw, x.size(axis), on, "int64")
    return Args(x, scales, zero_points, axis, *on.bounds, out_dtype=_out_dtype(draw))


@undefined("NaN has no place on a quantizer's grid", *_QUANTIZERS, *_DECOMPOSED_QUANTIZERS)
def _quantizes_nan(call: Arguments) -> bool:
    return bool(_data(call).isnan().any())


@undefined(_TOO_LARGE, *_QUANTIZERS)
def _quantizes_a_huge_value(call: Arguments) -> bool:
    scales = _parameter(call, "scale")
    return bool(scales.numel() and (_data(call).double().abs() >= 2**30 * scales.min()).any())


@undefined(
    "a quantizer needs a positive scale, and a range of several steps around its zero point",
    *_QUANTIZERS,
    *_DECOMPOSED_QUANTIZERS,
    *_DECOMPOSED_DEQUANTIZERS,
)
def _is_no_grid(call: Arguments) -> bool:
    scales, zero_points = _parameter(call, "scale"), _parameter(call, "zero_point")
    low, high = call.get("quant_min", -np.inf), call.get("quant_max", np.inf)
    is_a_range = low < high and ((low <= zero_points) & (zero_points <= high)).all()
    return not (is_a_range and ((scales > 0) & scales.isfinite()).all())


def _data(call: Arguments) -> torch.Tensor:
    data: torch.Tensor = call["self"] if "self" in call else call["input"]
    return data


def _parameter(call: Arguments, name: str) -> torch.Tensor:
    """One for the tensor, or one for each channel."""
    value = call.get(name, call.get(f"{name}s"))
    return torch.as_tensor(0 if value is None else value).double()


# On quantized tensors


def _quantized(draw: Draw, ranks: list[int] | None = None) -> Value:
    return quantized_tensor(draw, _floats(draw, ranks))


def _output_grid(draw: Draw, q: Value) -> tuple[float, int]:
    on = grid(draw, [q.dtype.removeprefix("q")])
    return on.scale, on.zero_point


def _kernels(*names: str) -> list[str]:
    return [f"quantized_{name}: torch.ops.quantized.{name}" for name in names]


@op("torch.dequantize")
def dequantize(draw: Draw) -> Args:
    return Args(_quantized(draw))


@op(*_kernels("add", "add_relu", "mul"))
def quantized_binary(draw: Draw) -> Args:
    q = _quantized(draw)
    other = draw.new(draw.broadcastable(q.shape), "float32", "ordinary")
    return Args(q, quantized_tensor(draw, other, q.dtype.removeprefix("q")), *_output_grid(draw, q))


@op(*_kernels("hardswish", "sigmoid"))
def quantized_activation(draw: Draw) -> Args:
    q = _quantized(draw)
    return Args(q, *_output_grid(draw, q))


@op(*_kernels("leaky_relu"))
def quantized_leaky_relu(draw: Draw) -> Args:
    q = _quantized(draw)
    return Args(q, draw.choice([0.01, 0.2, 0.5]), False, *_output_grid(draw, q))


@op(*_kernels("cat"))
def quantized_cat(draw: Draw) -> Args:
    q = _quantized(draw, [1, 2, 3, 4])
    other = quantized_tensor(draw, draw.new(q.shape, "float32", "ordinary"), q.dtype.removeprefix("q"))
    return Args([q, other], draw.dim(q), *_output_grid(draw, q))


def _affine(draw: Draw, length: int) -> tuple[Value, Value, float]:
    weight, bias = (draw.new((length,), "float32", "fractions", "parameter") for _ in range(2))
    return weight, bias, draw.choice([1e-5, 1e-3])


@op(*_kernels("layer_norm"))
def quantized_layer_norm(draw: Draw) -> Args:
    q = _quantized(draw, [2, 3])
    return Args(q, [q.size(-1)], *_affine(draw, q.size(-1)), *_output_grid(draw, q))


@op(*_kernels("group_norm"))
def quantized_group_norm(draw: Draw) -> Args:
    q = _quantized(draw, [3, 4])
    require(q.rank > 2)
    return Args(q, draw.choice([1, q.size(1)]), *_affine(draw, q.size(1)), *_output_grid(draw, q))


@op(*_kernels("instance_norm"))
def quantized_instance_norm(draw: Draw) -> Args:
    q = _quantized(draw, [3, 4])
    require(q.rank > 2)
    return Args(q, *_affine(draw, q.size(1)), *_output_grid(draw, q))


@corrupts_memory("a quantized norm divides by the number of its values", "layer_norm", "group_norm", "instance_norm")
def _normalizes_nothing(call: Arguments) -> bool:
    return bool(call["input"].is_quantized and not call["input"].numel())


@undefined(_TOO_LARGE, "quantized::layer_norm", "quantized::group_norm", "quantized::instance_norm")
def _scales_beyond_an_integer(call: Arguments) -> bool:
    affine = [call[name] for name in ("weight", "bias") if call[name] is not None]
    return not all((one.abs() < 2**24 * call["output_scale"]).all() for one in affine)
