"""What kind of arithmetic an ATen op does, as far as rounding and overflow go."""

import re
from typing import Any

import torch

from generators.eager.aten_mode import aten_name, is_special

# These return numbers that they were given, or whole ones.
EXACT = re.compile(
    r"_?(clone|copy|cat|stack|unsafe_\w+|index(_select|_copy|_fill)?|gather|scatter|take|embedding|where|masked_\w+"
    r"|flip|roll|repeat\w*|tri[lu]|\w+_pad(_nd|\dd)|pixel_\w+|im2col|\w+_scatter|\w+_copy|sort|topk|abs|neg|sign|sgn"
    r"|a?(max|min|minmax)|f?(max|min)(imum)?|\w*max_pool\w+|relu|clamp\w*|hardtanh|hardshrink|threshold|nan_to_num"
    r"|floor|ceil|trunc|frac|copysign|heaviside|upsample_nearest\w+)"
)
SOURCES = re.compile(r"lift_fresh\w*|scalar_tensor|(new_)?(zeros|ones|full|empty)\w*|fill|zero|eye")
# Elementwise, though ATen does not tag them so.
_POINTWISE = re.compile(r"gelu|hardswish|log_sigmoid_forward|_prelu_kernel|glu|floor_divide|rsub|polar")
RESAMPLING = re.compile(r".*(upsample|grid_sampler).*")
# A product of matrices, added to the first operand. That may be a mask, of -inf or of the lowest float.
ADDS_TO_A_PRODUCT = frozenset(["addmm", "addmv", "addbmm", "baddbmm", "addr"])


def is_pointwise(func: Any) -> bool:
    return torch.Tag.pointwise in func.tags or bool(_POINTWISE.fullmatch(aten_name(func)))


def is_float_tensor(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point() and value.element_size() > 1 and not is_special(value)


def is_complex_tensor(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_complex() and not is_special(value)


def is_inexact(value: Any) -> bool:
    return is_float_tensor(value) or is_complex_tensor(value)


def largest(tensor: torch.Tensor) -> float:
    """Of its finite magnitudes."""
    if not tensor.numel() or tensor.dtype == torch.bool:
        return 0
    return float((tensor.abs() if tensor.is_complex() else tensor).double().abs().nan_to_num(0, 0, 0).max())


def widened(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if isinstance(value, torch.dtype) and value.is_complex:
        return torch.complex128
    if is_complex_tensor(value):
        return value.to(torch.complex128)
    return value.double() if is_float_tensor(value) else value
