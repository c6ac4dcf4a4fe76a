"""Reruns a torch model to see how far rounding alone can move its outputs.

One rerun is in float64. The others nudge each rounded intermediate by a few units in the last place. Inputs are
exact, and so is whatever only moves or selects them.
"""

import math
import re
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import dtype_name
from generators.eager.undefined import AtenMode, aten_name
from oracles.checks.tolerance import NUDGED_RUNS, Spread, ulps

# These return numbers that they were given, or whole ones.
_EXACT = re.compile(
    r"_?(clone|copy|cat|stack|unsafe_\w+|index(_select|_copy|_fill)?|gather|scatter|take|embedding|where|masked_\w+"
    r"|flip|roll|repeat\w*|tri[lu]|\w+_pad(_nd|\dd)|pixel_\w+|im2col|\w+_scatter|\w+_copy|sort|topk|abs|neg|sign|sgn"
    r"|a?(max|min|minmax)|f?(max|min)(imum)?|\w*max_pool\w+|relu|clamp\w*|hardtanh|hardshrink|threshold|nan_to_num"
    r"|floor|ceil|trunc|frac|copysign|heaviside|upsample_nearest\w+)"
)
_SOURCES = re.compile(r"lift_fresh\w*|scalar_tensor|(new_)?(zeros|ones|full|empty)\w*|fill|zero|eye")
# One rounding of an exact result, or nearly: their error is relative.
_RELATIVE = frozenset(["add", "sub", "rsub", "mul", "div", "sqrt", "rsqrt", "reciprocal", "pow", "exp", "exp2"])
_FUSED = frozenset(["addcmul", "addcdiv", "lerp", "addr"])  # elementwise, with a product that may overflow alone
_GATED = frozenset(["glu", "silu", "gelu", "mish"])
_MODULO = frozenset(["remainder", "fmod"])
# Elementwise, though ATen does not tag them so.
_POINTWISE = re.compile(r"gelu|hardswish|log_sigmoid_forward|_prelu_kernel|glu|floor_divide|rsub")
# Sums of products. They may overflow on the way, and an infinity meets other zeros in another order of work.
_WEIGHTED = re.compile(
    r".*(mm|mv|dot|conv|norm|var|std|upsample|grid_sampler|avg_pool|prod|attention|cdist|linear|fft).*"
)
_RESAMPLING = re.compile(r".*(upsample|grid_sampler).*")
# Their results are differences of terms near 1.
_UNIT_SCALE = re.compile(
    r".*(softmax|logsumexp|logcumsumexp|(layer|batch|group|instance)_norm|loss|cross_entropy|rnn|lstm|gru).*"
)


def spread(run: Callable[[AtenMode], list[np.ndarray]]) -> Spread:
    """`run` computes the outputs with the given mode active."""
    runs = []
    modes: list[AtenMode] = [_Widened(), *(_Nudged(seed) for seed in range(NUDGED_RUNS))]
    for mode in modes:
        try:
            runs.append(run(mode))
        except (RuntimeError, IndexError, ValueError) as error:
            if _is_ours(error):
                raise
            if isinstance(mode, _Nudged):
                return Spread(open_because=f"rounding can make PyTorch itself fail: {error}")
        if reason := getattr(mode, "open_because", ""):
            return Spread(open_because=reason)
    return Spread(runs)


def _is_float(value: Any) -> bool:
    return torch.is_tensor(value) and value.is_floating_point() and value.element_size() > 1


def _is_ours(error: Exception) -> bool:
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    return innermost.filename == __file__ and innermost.name != _call.__name__


def _call(func: Any, args: Any, kwargs: Any) -> Any:
    """The one place from which an exception is PyTorch's own."""
    return func(*args, **kwargs)


class _Widened(AtenMode):
    """Computes in float64 throughout. Some ops refuse that, and then this rerun is left out."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.float64
            return value.double() if _is_float(value) else value

        kept = 1 if func._schema.is_mutable or func.is_view else 0
        rest, kwargs = pytree.tree_map(widen, (args[kept:], kwargs or {}))
        return _call(func, (*args[:kept], *rest), kwargs)


class _Nudged(AtenMode):
    """Seed 0 nudges everything up and seed 1 down; later ones toss a coin for each element.

    Odd seeds also round operands to the dtype of the result, close near-ties, and flip the signs of zeros.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._odd = seed, seed % 2 == 1
        self._generator = torch.Generator().manual_seed(seed)
        self.open_because = ""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = aten_name(func), kwargs or {}
        if func.is_view or _SOURCES.fullmatch(name):
            return _call(func, args, kwargs)
        if name in ("eq", "ne") and self._odd:
            args = _close_ties(*args)
        # A write is worked out on a copy first, so that its operands are still there to disturb.
        operands = (lambda: _cloned(args)) if func._schema.is_mutable else (lambda: args)
        result = self._disturbed(func, operands(), kwargs, _call(func, operands(), kwargs))
        if self._odd:
            result = pytree.tree_map_only(_is_float, _with_other_signs, result)
        if not func._schema.is_mutable:
            return result
        real = _call(func, args, kwargs)
        if real is args[0] and _is_float(real) and real.shape == result.shape:
            real.copy_(result)
        return real

    def _disturbed(self, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        name = aten_name(func)
        if name.startswith("_fft") and result.is_complex():  # complex on the way to a real result, as in stft
            self._check_range(name, [args[0]], [torch.view_as_real(result)])
            return torch.view_as_complex(
                self._round(name, False, [args[0]], args, torch.view_as_real(result)).contiguous()
            )
        outputs = [leaf for leaf in pytree.tree_leaves(result) if _is_float(leaf)]
        if not outputs or _EXACT.fullmatch(name) or (name == "round" and not kwargs):
            return result
        if name == "_to_copy":
            return torch.where(result.double() == args[0].double(), result, self._nudge(result))
        pointwise = torch.Tag.pointwise in func.tags or bool(_POINTWISE.fullmatch(name))
        tensors = [leaf for leaf in pytree.tree_leaves(args) if torch.is_tensor(leaf)]
        operands, dtype = args, outputs[0].dtype
        if not pointwise or name in _FUSED:
            self._check_range(name, tensors, outputs)
        if pointwise and self._odd:
            operands = tuple(_round_to(operand, dtype) for operand in operands)
        # An op with roundings inside it is as good as the exact op on slightly different operands.
        rounds_once = name in _RELATIVE and kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode")
        if not pointwise or not (rounds_once or _has_huge_quotient(name, args) or _is_unary(name, kwargs, tensors)):
            operands = pytree.tree_map(lambda leaf: self._nudge_operand(leaf, dtype), operands)
        result = _call(func, _cloned(operands) if func._schema.is_mutable else operands, kwargs)
        return pytree.tree_map_only(_is_float, lambda out: self._round(name, pointwise, tensors, args, out), result)

    def _round(self, name: str, pointwise: bool, tensors: list[Any], args: Any, out: torch.Tensor) -> torch.Tensor:
        """Adds the op's own error to one of its results."""
        scale: Any = 0.0
        terms = 1.0
        if name in _MODULO:
            dividend, divisor = (torch.as_tensor(arg).double().abs() for arg in args[:2])
            scale = torch.minimum(dividend, 1024 * divisor).nan_to_num(0, 0, 0)
        elif pointwise and name not in _RELATIVE and name != "floor_divide":
            # Approximations hold an absolute error near their zeros, which a gate multiplies by its operand.
            scale = max(1.0, _largest(tensors[0])) if name in _GATED else 1.0
        elif not pointwise:
            scale = max([_largest(out), *map(_largest, tensors if _RESAMPLING.fullmatch(name) else ())])
            scale = max(scale, 1.0) if _UNIT_SCALE.fullmatch(name) else scale
            terms = max((tensor.numel() for tensor in tensors), default=1) / max(out.numel(), 1)
        growth = max(1.0, math.sqrt(terms) / 8) if out.element_size() > 2 else 1.0
        nudged = self._nudge(out, scale, growth)
        if not self._odd:
            return nudged
        # What is smaller than its own error may as well be exactly zero.
        if name in ("add", "sub", "rsub"):
            scale = 4 * torch.as_tensor(args[0]).double().abs().nan_to_num(0, 0, 0)
        noise = scale * ulps(dtype_name(out)) + torch.finfo(out.dtype).smallest_normal
        return torch.where(out.double().abs() < noise, 0, nudged)

    def _nudge(self, tensor: torch.Tensor, scale: Any = 0.0, growth: float = 1.0, dtype: Any = None) -> torch.Tensor:
        signs = torch.randint(0, 2, tensor.shape, generator=self._generator) if self._seed > 1 else self._seed
        wide = tensor.double()
        step = (wide.abs() + scale) * ulps(str(dtype or tensor.dtype).removeprefix("torch.")) * growth
        nudged = torch.where(wide.isfinite(), wide + step * (1 - 2 * signs), wide)
        return torch.empty_like(tensor).copy_(nudged)

    def _nudge_operand(self, operand: Any, dtype: torch.dtype) -> Any:
        if not _is_float(operand):
            return operand
        coarser = dtype if dtype.itemsize < operand.element_size() else operand.dtype
        return self._nudge(operand, dtype=coarser)

    def _check_range(self, name: str, tensors: list[Any], outputs: list[Any]) -> None:
        limit = torch.finfo(outputs[0].dtype).max
        weighted = _WEIGHTED.fullmatch(name) or name in _FUSED
        floats = [tensor for tensor in tensors if _is_float(tensor)]
        if max(map(_largest, tensors), default=0) > (math.sqrt(limit) / 4 if weighted else limit / 16):
            self.open_because = f"{name} may overflow on the way, and ONNX does not say how wide its sums are"
        elif weighted and not all(t.isfinite().all() for t in (floats if _RESAMPLING.fullmatch(name) else outputs[:1])):
            self.open_because = f"where inf and NaN end up in {name} depends on the order of its work"


def _with_other_signs(tensor: torch.Tensor) -> torch.Tensor:
    return torch.where((tensor == 0) | tensor.isnan(), -tensor, tensor)


def _has_huge_quotient(name: str, args: Any) -> bool:
    """Rounding may carry a small quotient over a whole number. It does not excuse losing a huge one's remainder."""
    if name not in _MODULO:
        return False
    dividend, divisor = (torch.as_tensor(arg).double() for arg in args[:2])
    return _largest(dividend / divisor) > 2**16


def _is_unary(name: str, kwargs: Any, tensors: list[Any]) -> bool:
    return len(tensors) == 1 and not kwargs and name not in ("floor_divide", "lerp")


def _cloned(args: Any) -> Any:
    return (args[0].clone(), *args[1:]) if torch.is_tensor(args[0]) else args


def _largest(tensor: torch.Tensor) -> float:
    return (
        float(tensor.abs().double().nan_to_num(0, 0, 0).max()) if tensor.numel() and tensor.dtype != torch.bool else 0
    )


def _round_to(operand: Any, dtype: torch.dtype) -> Any:
    """PyTorch may keep a scalar or a mixed operand wider than the result; an ONNX node cannot."""
    if type(operand) in (int, float):
        rounded = torch.tensor(operand, dtype=torch.float64).to(dtype).item()
        return operand if rounded == operand or math.isinf(rounded) else rounded
    return operand.to(dtype) if torch.is_tensor(operand) and operand.dtype != torch.bool else operand


def _close_ties(left: Any, right: Any) -> tuple[Any, Any]:
    if not _is_float(left):
        return (left, right) if not _is_float(right) else _close_ties(right, left)
    other = torch.as_tensor(right, dtype=torch.result_type(left, right))
    close = (left - other).abs() <= 8 * ulps(dtype_name(left)) * left.abs().nan_to_num(0, 0, 0)
    return torch.where(close, other, left), right
