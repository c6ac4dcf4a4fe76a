"""How far rounding can move what a quantizer or a quantized kernel returns: a step, and mostly only at a tie."""

import re
from collections.abc import Callable
from typing import Any

import torch

from generators.eager.aten_mode import aten_name, call_torch, named_arguments
from generators.eager.execution import dtype_name
from oracles.checks.aten_kinds import EXACT, is_float_tensor, largest
from oracles.checks.tolerance import ulps

Signs = Callable[[torch.Size], Any]  # 1 or -1, for each element or for all

_QUANTIZES = re.compile(r"_?(fake_)?quantize_per_(tensor|channel)(_affine\w*)?")
# On x86 they compute in floats and round once. The others work from tables, or from sums that are scaled on the way.
_ROUND_ONCE = frozenset(["add", "add_relu", "mul", "cat", "leaky_relu"])
_ROUND_A_BOUND = re.compile(r"clamp\w*|hardtanh|threshold|\w+_pad_nd|masked_fill")
_STRETCH = 2e-4  # of a kernel's scale: half a step moves by more than float32 is off at 255


def is_quantizer(func: Any) -> bool:
    return bool(_QUANTIZES.fullmatch(aten_name(func)))


def near_ties_crossed(func: Any, args: Any, kwargs: dict[str, Any], signs: Signs) -> Any:
    """A quantizer's arguments, with its operand moved as far as a division and the sum with a zero point can err."""
    x, call = args[0], named_arguments(func, args, kwargs)
    if not is_float_tensor(x):
        return args
    scale, zero_point = (call.get(name, call.get(f"{name}s", 0)) for name in ("scale", "zero_point"))
    offset = largest(torch.as_tensor(scale)) * largest(torch.as_tensor(zero_point))
    error = x.double().abs().nan_to_num(0, 0, 0) * max(ulps(dtype_name(x)), ulps("float32")) + offset * ulps("float32")
    return ((x.double() + error * signs(x.shape)).to(x.dtype), *args[1:])


def divided_by_the_scale(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A quantizer's arguments, with its operand on the step that ONNX's formula picks.

    PyTorch multiplies by the scale's inverse. Where many ties feed one sum, random nudges seldom hit on this way.
    """
    x, call = args[0], named_arguments(func, args, kwargs)
    if not is_float_tensor(x):
        return args
    scale = torch.as_tensor(call.get("scale", call.get("scales"))).float()
    if "axis" in call:
        scale = scale.reshape(-1, *[1] * (x.ndim - 1 - call["axis"] % x.ndim))
    on_a_step = ((x.float() / scale).round() * scale).reshape(x.shape).to(x.dtype)
    return (torch.where(on_a_step.isfinite(), on_a_step, x), *args[1:])


def rounded_otherwise(func: Any, args: Any, kwargs: dict[str, Any], signs: Signs) -> Any:
    """The result of an op on quantized tensors, as another kernel might round it."""
    name, result = aten_name(func), call_torch(func, args, kwargs)
    if not torch.is_tensor(result) or not result.is_quantized or result.qscheme() != torch.per_tensor_affine:
        return result
    only_moves = func.is_view or (EXACT.fullmatch(name) and not _ROUND_A_BOUND.fullmatch(name))
    if func.namespace == "aten" and (only_moves or func._schema.is_mutable):
        return result
    scale, zero_point = result.q_scale(), result.q_zero_point()
    position = next((i for i, one in enumerate(func._schema.arguments) if one.name in ("scale", "output_scale")), None)
    rounds_once = name in _ROUND_ONCE and torch.backends.quantized.engine != "qnnpack" and not func._schema.is_mutable
    if rounds_once and position is not None and position < len(args):
        up, down = (
            call_torch(func, (*args[:position], scale * (1 + change), *args[position + 1 :]), kwargs).int_repr()
            for change in (_STRETCH, -_STRETCH)
        )
        steps = torch.where(torch.as_tensor(signs(result.shape)) > 0, up, down)
        return torch._make_per_tensor_quantized_tensor(steps, scale, zero_point)
    return torch.quantize_per_tensor(result.dequantize() + scale * signs(result.shape), scale, zero_point, result.dtype)
