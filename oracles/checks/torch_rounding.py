"""Reruns a torch model to see how far rounding alone can move its outputs.

One rerun is in float64. The others nudge each rounded intermediate by a few units in the last place. Inputs are
exact, and so is whatever only moves or selects them.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import AtenMode, aten_name, call_torch, plain_tensors
from generators.eager.execution import dtype_name
from oracles.checks import complex_rounding, quantizers
from oracles.checks.aten_kinds import (
    ADDS_TO_A_PRODUCT,
    EXACT,
    RESAMPLING,
    SOURCES,
    is_float_tensor,
    is_inexact,
    is_pointwise,
    largest,
    widened,
)
from oracles.checks.tolerance import NUDGED_RUNS, OpenElements, Spread, ulps
from oracles.checks.torch_unspecified import Rerun, rerun, with_open_points

# One rounding of an exact result, or nearly: their error is relative.
_RELATIVE = frozenset(["add", "sub", "rsub", "mul", "div", "sqrt", "rsqrt", "reciprocal", "pow", "exp", "exp2"])
_GATED = frozenset(["glu", "silu", "gelu", "mish"])
_USUAL_ERRORS = 4
_MANY = 16411  # elements; beyond it, the signs of a nudge repeat. A prime, so that no two rows get the same
_SHORTEST_ROW = 8  # whose median says something
_OUTLIER = 1e6  # times the median
_MODULO = frozenset(["remainder", "fmod"])
# Their results are differences of terms near 1.
_UNIT_SCALE = re.compile(
    r".*(softmax|logsumexp|logcumsumexp|(layer|batch|group|instance)_norm|loss|cross_entropy|rnn|lstm|gru).*"
)


def spread(run: Rerun) -> Spread:
    nudged = [outputs for seed in range(NUDGED_RUNS) if (outputs := rerun(run, _Nudged(seed)))]
    if len(nudged) < NUDGED_RUNS / 2 or len(set(map(len, nudged))) > 1:
        return Spread(open=[OpenElements("rounding can make PyTorch itself fail, or take another way")])
    wide = rerun(run, _Widened()) or rerun(run, _WithoutOverflow())
    return with_open_points(Spread([wide, *nudged] if wide and len(wide) == len(nudged[0]) else nudged), run)


def narrow_spread(run: Rerun, expected: Sequence[np.ndarray]) -> Spread:
    """From one rerun: each element may be off by a few times the usual error of PyTorch itself in its row."""
    wide = rerun(run, _Widened())
    if wide is None or [array.shape for array in wide] != [array.shape for array in expected]:
        return Spread()
    return Spread([[_moved_by_the_usual_error(*pair) for pair in zip(expected, wide, strict=True)]])


def _moved_by_the_usual_error(expected: np.ndarray, wide: np.ndarray) -> np.ndarray:
    if expected.dtype != np.float32 or expected.size < _SHORTEST_ROW or expected.shape[-1] < _SHORTEST_ROW:
        return expected
    with np.errstate(invalid="ignore"):
        errors = np.nan_to_num(np.abs(wide - expected), posinf=0)
    return np.asarray(expected + _USUAL_ERRORS * np.median(errors, axis=-1, keepdims=True))


class _Widened(AtenMode):
    """Computes in float64 throughout. Some ops refuse that, and then this rerun is left out."""

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if aten_name(func) == "embedding":  # its table is large, and only a few rows are wanted
            return widened(call_torch(func, args, kwargs))
        if quantizers.is_quantizer(func):  # most take nothing wider
            args = quantizers.divided_by_the_scale(func, args, kwargs)
            return call_torch(func, pytree.tree_map_only(is_float_tensor, torch.Tensor.float, args), kwargs)
        kept = 1 if func._schema.is_mutable or func.is_view else 0
        rest, kwargs = pytree.tree_map(widened, (args[kept:], kwargs))
        return call_torch(func, (*args[:kept], *rest), kwargs)


class _WithoutOverflow(AtenMode):
    """For a model that refuses float64. What has overflowed float16 is finite to the next op, as in a wider chain."""

    def __init__(self) -> None:
        super().__init__()
        self._overflowed: list[torch.Tensor] = []

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func.is_view or func._schema.is_mutable:
            return call_torch(func, args, kwargs)
        args = pytree.tree_map_only(torch.Tensor, self._finite, args)
        result = call_torch(func, args, kwargs)
        is_half = is_float_tensor(result) and result.dtype == torch.float16
        if is_half and result.isinf().any() and all(one.isfinite().all() for one in plain_tensors(args)):
            self._overflowed.append(result)
        return result

    def _finite(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.nan_to_num(math.nan) if any(tensor is one for one in self._overflowed) else tensor


class _Nudged(AtenMode):
    """Seed 0 nudges everything up and seed 1 down; later ones toss a coin for each element.

    Odd seeds also round operands to the dtype of the result, close near-ties, and flip the signs of zeros.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed, self._odd = seed, seed % 2 == 1
        self._generator = torch.Generator().manual_seed(seed)

    def on_special_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = quantizers.rounded_otherwise(func, args, kwargs, self._signs)
        return self._nudge(result) if aten_name(func) == "dequantize" and is_float_tensor(result) else result

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = aten_name(func)
        if func.is_view or SOURCES.fullmatch(name) or _is_logic_on_masks(name, args, kwargs):
            return call_torch(func, args, kwargs)
        if quantizers.is_quantizer(func):
            args = quantizers.near_ties_crossed(func, args, kwargs, self._signs)
        if name in ("eq", "ne") and self._odd:
            args = _close_ties(*args)
        # A write is worked out on a copy first, so that its operands are still there to disturb.
        operands = (lambda: _cloned(args)) if func._schema.is_mutable else (lambda: args)
        result = self._disturbed(func, operands(), kwargs, call_torch(func, operands(), kwargs))
        if self._odd:
            result = pytree.tree_map_only(is_float_tensor, _with_other_signs, result)
        if not func._schema.is_mutable:
            return result
        real = call_torch(func, args, kwargs)
        if real is args[0] and is_inexact(real) and real.shape == result.shape:
            real.copy_(result)
        return real

    def _disturbed(self, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        name = aten_name(func)
        if complex_rounding.involves_complex(args, result):
            return complex_rounding.disturbed(func, args, kwargs, result, self._signs)
        outputs = [leaf for leaf in pytree.tree_leaves(result) if is_float_tensor(leaf)]
        if not outputs or EXACT.fullmatch(name) or (name == "round" and not kwargs):
            return result
        if name == "_to_copy":
            return torch.where(result.double() == args[0].double(), result, self._nudge(result))
        pointwise = is_pointwise(func)
        tensors = [leaf for leaf in pytree.tree_leaves(args) if torch.is_tensor(leaf)]
        operands, dtype = args, outputs[0].dtype
        if pointwise and self._odd:
            operands = tuple(_round_to(operand, dtype) for operand in operands)
        # An op with roundings inside it is as good as the exact op on slightly different operands.
        rounds_once = name in _RELATIVE and kwargs.get("alpha", 1) == 1 and not kwargs.get("rounding_mode")
        if not pointwise or not (rounds_once or _has_huge_quotient(name, args) or _is_unary(name, kwargs, tensors)):
            operands = pytree.tree_map(lambda leaf: self._nudge_operand(leaf, dtype), operands)
        result = call_torch(func, _cloned(operands) if func._schema.is_mutable else operands, kwargs)
        # What is added to a product does not blur it.
        size = largest(call_torch(func, _cloned(args), kwargs | {"beta": 0})) if name in ADDS_TO_A_PRODUCT else None
        return pytree.tree_map_only(
            is_float_tensor, lambda out: self._round(name, pointwise, tensors, args, out, size), result
        )

    def _round(
        self, name: str, pointwise: bool, tensors: list[Any], args: Any, out: torch.Tensor, size: float | None = None
    ) -> torch.Tensor:
        """Adds the op's own error to one of its results. `size` is that of its terms, if not that of the result."""
        scale: Any = 0.0
        terms = 1.0
        if name in _MODULO:
            dividend, divisor = (torch.as_tensor(arg).double().abs() for arg in args[:2])
            scale = torch.minimum(dividend, 1024 * divisor).nan_to_num(0, 0, 0)
        elif pointwise and name not in _RELATIVE and name != "floor_divide":
            # Approximations hold an absolute error near their zeros, which a gate multiplies by its operand.
            scale = max(1.0, largest(tensors[0])) if name in _GATED else 1.0
        elif not pointwise:
            scale = _usual_size(out) if size is None else size
            if RESAMPLING.fullmatch(name):
                scale = max(scale, *map(largest, tensors))
            if name.endswith("log_softmax"):  # its largest results are of masked elements, and say nothing of the rest
                scale = 1.0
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
        is_wide_enough = tensor.dtype == torch.float32 and tensor.numel() > _MANY  # and a weight's copy is costly
        wide = tensor if is_wide_enough else tensor.double()
        step = (wide.abs() + scale) * ulps(str(dtype or tensor.dtype).removeprefix("torch.")) * growth
        # The lowest float is a mask, as -inf is, and no result of rounding.
        nudged = torch.where(wide.abs() < torch.finfo(tensor.dtype).max, wide + step * self._signs(tensor.shape), wide)
        return torch.empty_like(tensor).copy_(nudged)

    def _signs(self, shape: torch.Size) -> Any:
        if self._seed <= 1:
            return 1 - 2 * self._seed
        count = shape.numel()
        signs = 1 - 2 * torch.randint(0, 2, (min(count, _MANY),), generator=self._generator)
        return (signs if count <= _MANY else signs.float().repeat(count // _MANY + 1)[:count]).reshape(shape)

    def _nudge_operand(self, operand: Any, dtype: torch.dtype) -> Any:
        if not is_float_tensor(operand):
            return operand
        coarser = dtype if dtype.itemsize < operand.element_size() else operand.dtype
        return self._nudge(operand, dtype=coarser)


def _usual_size(tensor: torch.Tensor) -> float:
    """Of its largest element, but for outliers: one huge row must not blur the others."""
    sizes = tensor.double().abs().nan_to_num(0, 0, 0)
    if largest(sizes) <= _OUTLIER:
        return largest(sizes)
    return largest(sizes[sizes <= _OUTLIER * max(float(sizes.median()), 1)])


def _is_logic_on_masks(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Sums and products of zeros and ones are exact. Nudged, `(1 - a * b) * lowest` would hide every key."""
    if name not in ("add", "sub", "rsub", "mul") or kwargs:
        return False
    return all(bool(torch.as_tensor((operand == 0) | (operand == 1)).all()) for operand in args)


def _with_other_signs(tensor: torch.Tensor) -> torch.Tensor:
    return torch.where((tensor == 0) | tensor.isnan(), -tensor, tensor)


def _has_huge_quotient(name: str, args: Any) -> bool:
    """Rounding may carry a small quotient over a whole number. It does not excuse losing a huge one's remainder."""
    if name not in _MODULO:
        return False
    dividend, divisor = (torch.as_tensor(arg).double() for arg in args[:2])
    return largest(dividend / divisor) > 2**16


def _is_unary(name: str, kwargs: Any, tensors: list[Any]) -> bool:
    return len(tensors) == 1 and not kwargs and name not in ("floor_divide", "lerp")


def _cloned(args: Any) -> Any:
    return (args[0].clone(), *args[1:]) if torch.is_tensor(args[0]) else args


def _round_to(operand: Any, dtype: torch.dtype) -> Any:
    """PyTorch may keep a scalar or a mixed operand wider than the result; an ONNX node cannot."""
    if type(operand) in (int, float):
        rounded = torch.tensor(operand, dtype=torch.float64).to(dtype).item()
        return operand if rounded == operand or math.isinf(rounded) else rounded
    return operand.to(dtype) if torch.is_tensor(operand) and operand.dtype != torch.bool else operand


def _close_ties(left: Any, right: Any) -> tuple[Any, Any]:
    if not is_float_tensor(left):
        return (left, right) if not is_float_tensor(right) else _close_ties(right, left)
    other = torch.as_tensor(right, dtype=torch.result_type(left, right))
    close = (left - other).abs() <= 8 * ulps(dtype_name(left)) * left.abs().nan_to_num(0, 0, 0)
    return torch.where(close, other, left), right
