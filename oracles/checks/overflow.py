"""Where the result of an ATen op hangs on how wide its sums are, or on the order of its work."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import Arguments, aten_name, call_torch, named_arguments, plain_tensors
from generators.eager.undefined import OtherResult, anything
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

Hazard = tuple[str, OtherResult]  # the reason, and what else the op may return

# Sums of products with these operands as they are, so the same op on their magnitudes bounds every partial sum.
_LINEAR = re.compile(
    r"(add)?b?mm|baddbmm|(add)?mv|v?dot|addr|addcmul|convolution|(nan|cum)?sum|mean|trace|_?(adaptive_)?avg_pool\dd"
    r"|(index|scatter)_add|col2im"
)
_PRODUCTS = ("prod", "cumprod")
_FUSED = ("addcmul", "addcdiv", "lerp", "addr")  # elementwise, with a product that may overflow alone
# An infinity meets other zeros in another order of their work.
_WEIGHTED = re.compile(
    r".*(mm|mv|dot|conv|norm|var|std|upsample|grid_sampler|avg_pool|prod|attention|cdist|linear|fft).*"
    rf"|{'|'.join(_FUSED)}"
)
# These subtract the largest element first, or only pick elements.
_ADDS_NOTHING_LARGE = re.compile(r".*softmax|logsumexp|_?cum(max|min).*|(nan)?median|kthvalue|_?unique.*")
_FOLDED_SCALE = 2.0**20
_LOST_IN_FLOAT64 = 1e-14  # of a sum: terms below this may still overflow float32 by themselves
_VARIANCES = ("var", "std", "var_mean", "std_mean")


def arithmetic_hazard(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> Hazard | None:
    name = aten_name(func)
    outputs = [one for one in plain_tensors(result) if is_inexact(one)]
    if not outputs or func.is_view or quantizers.is_quantizer(func):
        return None
    is_complex = complex_rounding.involves_complex(args, result)
    if is_complex and not complex_rounding.computes(name):
        return None
    hazards = _hazards_of_sums(func, args, kwargs, outputs[0])
    found = [hazard for hazard in (*hazards, is_complex and _complex_infinity(func, args, outputs[0])) if hazard]
    if not found:
        return None

    def other_result(call: Arguments, result: Any, seed: int) -> Any:
        for _, other in found:
            result = other(call, result, seed)
        return result

    return found[0][0], other_result


def _hazards_of_sums(func: Any, args: Any, kwargs: dict[str, Any], output: torch.Tensor) -> list[Hazard | None]:
    name = aten_name(func)
    if name == "_to_copy" or EXACT.fullmatch(name) or SOURCES.fullmatch(name):
        return []
    if (is_pointwise(func) and name not in _FUSED) or _ADDS_NOTHING_LARGE.fullmatch(name):
        return []
    op = _Op(func, args, kwargs, output)
    if not op.operands or op.call.get("accumulate") is False:
        return []
    return [_overflow(op), _non_finite(op)]


def _complex_infinity(func: Any, args: Any, output: torch.Tensor) -> Hazard | None:
    reached = ~output.isfinite()
    for operand in filter(is_inexact, plain_tensors(args) if is_pointwise(func) else ()):
        reached = reached | ~operand.isfinite()
    reason = "complex arithmetic has several formulas, which differ on inf and NaN"
    return (reason, _anything_at([reached])) if reached.any() else None


class _Op:
    def __init__(self, func: Any, args: Any, kwargs: dict[str, Any], output: torch.Tensor) -> None:
        self.name, self.call = aten_name(func), named_arguments(func, args, kwargs)
        self.output, self.limit = output, torch.finfo(output.dtype).max
        self.operands = plain_tensors(args)
        self._func, self._args, self._kwargs = func, args, kwargs

    def in_float64(self, change: Callable[[torch.Tensor], torch.Tensor], **keywords: Any) -> list[torch.Tensor] | None:
        """Its results with every float operand changed, or None if PyTorch refuses that."""

        def prepared(value: Any) -> Any:
            return widened(change(value)).clone() if is_inexact(value) else widened(value)

        args = pytree.tree_map(prepared, self._args)
        try:
            return plain_tensors(call_torch(self._func, args, pytree.tree_map(widened, self._kwargs) | keywords))
        except (RuntimeError, IndexError, ValueError):
            return None


def _overflow(op: _Op) -> Hazard | None:
    top, terms = max(map(largest, op.operands), default=0), max(map(torch.numel, op.operands), default=0)
    if (
        op.name not in _PRODUCTS
        and "norm" not in op.name
        and max(top, 1) * terms < op.limit / 4 / _headroom(op) / max(top, 1)
    ):
        return None
    is_linear = _LINEAR.fullmatch(op.name) and is_float_tensor(op.operands[0])
    other = _overflow_of_a_sum(op) if is_linear else _reached_from(op, _large_operands(op))
    return (f"{op.name} may overflow on the way, and ONNX does not say how wide its sums are", other) if other else None


def _overflow_of_a_sum(op: _Op) -> OtherResult | None:
    """Its positive terms may add up to inf, and its negative ones to -inf. Nothing else can come of it."""
    factors = {key: max(abs(op.call[key]), 1) for key in ("alpha", "beta", "value") if key in op.call}
    exact, bound = op.in_float64(_finite), op.in_float64(lambda operand: _finite(operand).abs(), **factors)
    if exact is None or bound is None:
        return _anything_at([torch.tensor(True)])
    share = op.limit / _terms_averaged(op) / _headroom(op)
    # Beyond float64 itself, the halves are NaN and fail the comparison.
    half = bound[0] / 2 * (1 + _LOST_IN_FLOAT64)
    up, down = (~(half + sign * exact[0] / 2 <= share) for sign in (1, -1))
    if not (up | down).any():
        return None
    options = [
        torch.where(up, math.inf, -math.inf),
        torch.where(down, -math.inf, math.inf),
        torch.where(up & down, math.nan, exact[0].clamp(-op.limit, op.limit)),
        exact[0].clamp(-op.limit, op.limit),
    ]

    def other_result(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
        if result.shape != up.shape:
            return result
        return torch.where(up | down, options[seed % len(options)].to(result.dtype), result)

    return other_result


def _headroom(op: _Op) -> float:
    """An exporter may fold a later scale, such as a batch norm's, into the weights.

    The range of float16 is too narrow to allow for that: it would leave ordinary values open.
    """
    return _FOLDED_SCALE if _WEIGHTED.fullmatch(op.name) and op.output.dtype != torch.float16 else 1


def _terms_averaged(op: _Op) -> float:
    if op.name.startswith("avg_pool"):
        return float(max(op.call["kernel_size"]) ** int(op.name[-2]))
    if op.name == "mean" or "avg_pool" in op.name:
        return math.ceil(op.operands[0].numel() / max(op.output.numel(), 1))
    return 1


def _large_operands(op: _Op) -> dict[int, torch.Tensor]:
    """The elements with which the op may overflow, by the id of their tensor."""
    x, sums = op.operands[0], _sums_inside(op)
    # Where it is not known what the op adds up, it is taken to multiply two operands, or to add a few.
    multiplies = sums is None and _WEIGHTED.fullmatch(op.name) and not RESAMPLING.fullmatch(op.name)
    threshold = math.sqrt(op.limit) / 4 if multiplies else op.limit / 16
    # An integer after the first operand is an index.
    numbers = [
        one
        for one in op.operands
        if one.is_floating_point() or one.is_complex() or (one is x and one.dtype != torch.bool)
    ]
    large = {id(one): _finite(one).abs() > threshold for one in numbers}
    if sums is not None:
        large[id(x)] = large[id(x)] | (sums > op.limit / 2)
    return large


def _sums_inside(op: _Op) -> torch.Tensor | None:
    """For each element of the first operand, a bound on the sum or the product that it goes into."""
    call, x = op.call, op.operands[0]
    if not is_float_tensor(x):
        return None
    size, dims = _finite(x).double().abs(), call.get("dim") if x.ndim else None
    if op.name in _PRODUCTS:
        return size.clamp(min=1).log().sum(dims, keepdim=True).exp()
    if op.name in _VARIANCES:
        return size.square().sum(dims, keepdim=True)
    if op.name == "linalg_vector_norm":
        return size.pow(abs(call["ord"]) if math.isfinite(call["ord"]) else 1).sum(dims, keepdim=True)
    if op.name == "native_layer_norm":
        return size.square().sum(list(range(-len(call["normalized_shape"]), 0)), keepdim=True)
    if op.name == "native_group_norm" and x.numel():
        groups = size.square().reshape(call["N"], call["group"], -1)
        return groups.sum(-1, keepdim=True).expand_as(groups).reshape(x.shape)
    if op.name == "native_batch_norm" and call["training"]:
        return size.square().sum([0, *range(2, x.ndim)], keepdim=True)
    if op.name == "native_batch_norm":
        return size * max(1, *map(largest, op.operands[1:]))
    if "key" in call and call["key"].numel():  # attention: no score is above the lengths of its query and its key
        keys = _finite(call["key"]).double().norm(dim=-1, keepdim=True)
        return size.norm(dim=-1, keepdim=True) * keys.amax(list(range(1, keys.ndim)), keepdim=True)
    return None


def _non_finite(op: _Op) -> Hazard | None:
    if not _WEIGHTED.fullmatch(op.name):
        return None
    reason = f"where inf and NaN end up in {op.name} depends on the order of its work"
    multiplied = op.operands[1:] if op.name in ADDS_TO_A_PRODUCT else op.operands
    if other := _reached_from(op, {id(one): ~one.isfinite() for one in multiplied}):
        return reason, other
    # From finite operands they come by a division by zero. That of a variance is documented.
    if op.name not in _VARIANCES and not _LINEAR.fullmatch(op.name) and not op.output.isfinite().all():
        return reason, _anything_at([~op.output.isfinite()])
    return None


def _reached_from(op: _Op, suspects: Mapping[int, torch.Tensor]) -> OtherResult | None:
    """Leaves open the results that these elements go into: those that a NaN in their place would spoil."""
    if not any(mask.any() for mask in suspects.values()):
        return None
    spoiled = op.in_float64(lambda one: torch.where(suspects.get(id(one), torch.tensor(False)), math.nan, _finite(one)))
    # A kernel may turn a row of NaN into zeros.
    pairs = zip(spoiled or (), op.in_float64(_finite) or (), strict=False)
    masks = [~one.isfinite() | (one != plain if one.shape == plain.shape else True) for one, plain in pairs]
    if not masks or not masks[0].any():  # the op does not take NaN, or swallows it
        return _anything_at([torch.tensor(True)] * max(len(masks), 1))
    if RESAMPLING.fullmatch(op.name):  # a weight of zero on an infinite neighbour spoils a pixel, or does not
        masks = [mask.flatten(2).any(2).reshape(*mask.shape[:2], *[1] * (mask.ndim - 2)) for mask in masks]
    return _anything_at(masks)


def _anything_at(masks: Sequence[torch.Tensor]) -> OtherResult:
    """A mask for each of the op's first results."""

    def other_result(call: Arguments, result: Any, seed: int) -> Any:
        remaining = iter(masks)

        def changed(tensor: torch.Tensor) -> torch.Tensor:
            mask = next(remaining, torch.tensor(False))
            fits = mask.ndim == tensor.ndim and all(a in (1, b) for a, b in zip(mask.shape, tensor.shape, strict=True))
            return anything(tensor, mask if fits else mask.any(), seed)

        return pytree.tree_map_only(torch.Tensor, changed, result)

    return other_result


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return torch.where(tensor.isfinite(), tensor, 0)
