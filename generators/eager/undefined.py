"""Notices when a run does something whose result PyTorch does not promise.

Rules are keyed by ATen op, so that they hold for a user's own model too. Each sits beside its op's declaration;
the few that hold for every op are here.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.catalogue import catalogue
from generators.eager.aten_mode import Arguments, AtenMode, aten_name, call_torch, is_special, named_arguments
from generators.eager.results import is_quantized

Rule = Callable[[Arguments], object]
# From a call, its result and a seed: a result that PyTorch might as well have given.
OtherResult = Callable[[Arguments, Any, int], Any]

_ODD_FLOATS = (math.nan, math.inf, -math.inf, 0.0)
_rules: dict[str, list[tuple[str, Rule]]] = {}
_guards: dict[str, list[tuple[str, Rule]]] = {}
_other_results: dict[str, OtherResult] = {}


def undefined(reason: str, *aten_ops: str) -> Callable[[Rule], Rule]:
    """Declare that these ATen ops, and their in-place forms, promise nothing when the rule returns true.

    Another library's op is named in full: `torchvision::nms`.
    """

    def register(rule: Rule) -> Rule:
        for name in aten_ops:
            _rules.setdefault(name, []).append((reason, rule))
        return rule

    return register


def otherwise(*aten_ops: str) -> Callable[[OtherResult], OtherResult]:
    """Declare what else these ops may return where they are undefined. Without this, that is anything at all."""

    def register(other_result: OtherResult) -> OtherResult:
        _other_results.update(dict.fromkeys(aten_ops, other_result))
        return other_result

    return register


def corrupts_memory(reason: str, *aten_ops: str) -> Callable[[Rule], Rule]:
    """Declare bad arguments that these kernels fail to refuse. They would corrupt memory, so the call never runs."""

    def register(rule: Rule) -> Rule:
        for name in aten_ops:
            _guards.setdefault(name, []).append((reason, rule))
        return rule

    return register


class Guarded(AtenMode):
    """Keeps from running the calls that would corrupt memory."""

    def __init__(self) -> None:
        super().__init__()
        catalogue()  # the rules sit beside the ops

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        refuse_what_corrupts(func, args, kwargs)
        return call_torch(func, args, kwargs)


class Watcher(Guarded):
    """While active, keeps the first reason for which the run's values are not defined."""

    def __init__(self) -> None:
        super().__init__()
        self.reason = ""
        self.rule_error: Exception | None = None

    def on_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        refuse_what_corrupts(func, args, kwargs)
        before = operands_before(func, args)
        result = call_torch(func, args, kwargs)
        if not self.reason:
            try:
                self.reason = why_undefined(func, args, named_arguments(func, before, kwargs), result)
            except Exception as error:  # kept apart, or it would pass for PyTorch rejecting the call
                self.rule_error = error
        return result

    def on_special_op(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """ATen's rules are written for plain tensors. Those of another library's op know its operands."""
        return call_torch(func, args, kwargs) if func.namespace == "aten" else self.on_op(func, args, kwargs)

    def verdict(self) -> str:
        if self.rule_error:
            raise self.rule_error
        return self.reason


def refuse_what_corrupts(func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Raises as PyTorch should have."""
    for reason, guard in _guards.get(aten_name(func), ()):
        if guard(named_arguments(func, args, kwargs)):
            raise ValueError(reason)


def operands_before(func: Any, args: Any) -> Any:
    """Rules see only calls that PyTorch has accepted, with the operands as they were before it wrote to them."""
    return (args[0].clone(), *args[1:]) if func._schema.is_mutable and _writes_to_its_first(func, args) else args


def why_undefined(func: Any, args: Any, call: Arguments, result: Any) -> str:
    if func.namespace != "aten":  # another library's op may share a name with one of these
        return _declared_reason(f"{func.namespace}::{aten_name(func)}", call)
    if is_special(result):  # of the ops that make one, the rules know only the quantizers
        return _declared_reason(aten_name(func), call) if is_quantized(result) else ""
    return _overlap(func, args) or _reason(func, call, result)


def other_result(name: str, call: Arguments, result: Any, seed: int) -> Any:
    """For a call that is undefined."""
    if name in _other_results:
        return _other_results[name](call, result, seed)
    return pytree.tree_map_only(torch.Tensor, lambda tensor: anything(tensor, True, seed), result)


def anything(tensor: torch.Tensor, where: torch.Tensor | bool, seed: int) -> torch.Tensor:
    """With other values at some elements. Over a few seeds, they change whatever depends on those."""
    if tensor.is_quantized:
        return tensor.clone().copy_(anything(tensor.dequantize(), where, seed).nan_to_num(0, 1e6, -1e6))
    generator, mask = torch.Generator().manual_seed(seed), torch.as_tensor(where)
    if tensor.dtype == torch.bool:
        other = ~tensor if seed % 2 == 0 else torch.rand(tensor.shape, generator=generator) < 0.5
    elif tensor.is_floating_point() or tensor.is_complex():
        noise = torch.randn(tensor.shape, generator=generator) * 3
        other = torch.tensor(_ODD_FLOATS[seed]) if seed < len(_ODD_FLOATS) else noise
        other = torch.complex(other, other) if tensor.is_complex() else other
    else:  # perhaps indices, so they stay within the range that they had
        highest = min(max(int(tensor.max()) if tensor.numel() else 0, 1), 2**31)
        other = torch.tensor(seed) if seed < 2 else torch.randint(0, highest + 1, tensor.shape, generator=generator)
    return torch.where(mask, other.to(tensor.dtype), tensor)


def is_integer(value: Any) -> bool:
    return torch.is_tensor(value) and not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)


def fits(value: Any, dtype: torch.dtype) -> bool:
    """Whether converting a float tensor or a number to `dtype` is defined."""
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return True
    value = value.real
    if not torch.is_tensor(value):
        return math.isfinite(value) and torch.iinfo(dtype).min <= value <= torch.iinfo(dtype).max
    # Integers wrap, in PyTorch and in ONNX.
    return not value.is_floating_point() or not _out_of_range(value, dtype).any()


def _out_of_range(floats: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    wide, limits = floats.double(), torch.iinfo(dtype)
    return ~((wide >= limits.min) & (wide < float(limits.max + 1)))


@otherwise("_to_copy")
def _cast_otherwise(call: Arguments, result: torch.Tensor, seed: int) -> torch.Tensor:
    """It may wrap or saturate, and so give any integer at all."""
    where, limits = _out_of_range(call["self"], result.dtype), torch.iinfo(result.dtype)
    return (
        result.masked_fill(where, (limits.min, limits.max)[seed - 2])
        if seed in (2, 3)
        else anything(result, where, seed)
    )


def of_another_length(call: Arguments, result: Any, seed: int) -> Any:
    """For an op that leaves even the shape of its result open."""
    return pytree.tree_map_only(torch.Tensor, lambda one: one[:-1] if one.ndim and len(one) else one[None], result)


def is_finite(*tensors: torch.Tensor) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def has_repeats(values: torch.Tensor, dim: int) -> bool:
    if values.ndim == 0 or values.shape[dim] < 2:
        return False
    ordered = values.movedim(dim, -1).sort().values
    return bool((ordered[..., 1:] == ordered[..., :-1]).any())


def _overlap(func: Any, args: Any) -> str:
    """PyTorch refuses only the plainest cases of a write whose result depends on the order of its elements."""
    if not func._schema.is_mutable or torch.Tag.inplace_view in func.tags or not _writes_to_its_first(func, args):
        return ""
    target = args[0]
    if target.numel() == 0:
        return ""
    if not target.is_contiguous() and has_repeats(_addresses(target), 0):
        return "elements that share memory are written to"
    for other in pytree.tree_leaves(args[1:]):
        if torch.is_tensor(other) and other.untyped_storage() is target.untyped_storage():
            written, read = _addresses(target), _addresses(other)
            is_elementwise = torch.Tag.pointwise in func.tags or aten_name(func) == "copy"  # as in `x[0] += 1`
            in_step = is_elementwise and other.shape == target.shape and torch.equal(written, read)
            if not in_step and torch.isin(read, written).any():
                return "an op writes to memory that it also reads"
    return ""


def _writes_to_its_first(func: Any, args: Any) -> bool:
    alias = func._schema.arguments[0].alias_info
    return bool(args) and torch.is_tensor(args[0]) and alias is not None and alias.is_write


def _addresses(view: torch.Tensor) -> torch.Tensor:
    memory = torch.arange(view.untyped_storage().nbytes() // view.element_size())
    return memory.as_strided(view.shape, view.stride(), view.storage_offset()).flatten()


def _declared_reason(name: str, arguments: Arguments) -> str:
    return next((reason for reason, rule in _rules.get(name, ()) if rule(arguments)), "")


def _reason(func: Any, arguments: Arguments, result: Any) -> str:
    name = aten_name(func)
    if reason := _declared_reason(name, arguments):
        return reason
    # Attention, dropout and rrelu carry the tag for training alone.
    switched_off = any(arguments.get(key) == 0 for key in ("dropout_p", "train", "training"))
    if torch.Tag.nondeterministic_seeded in func.tags and not switched_off:
        return "the values are random"
    source, dtype = arguments.get("self"), arguments.get("dtype")
    reads_values = not (name.endswith("_like") or name.startswith("new_") or func.is_view)
    if reads_values and isinstance(dtype, torch.dtype) and torch.is_tensor(source) and not fits(source, dtype):
        return "a float is cast to an integer type that cannot hold it"
    if torch.Tag.pointwise in func.tags and _scalar_overflows(arguments, result):
        return "a scalar does not fit the integer type that it is converted to"
    return ""


def _scalar_overflows(arguments: Arguments, result: Any) -> bool:
    """Python numbers and 0-d tensors do not widen the other operands: they are converted to their dtype."""
    tensors = [value for value in arguments.values() if is_integer(value)]
    if not tensors or not torch.is_tensor(result) or result.is_floating_point():
        return False
    dtype = result.dtype if result.dtype != torch.bool else max(tensors, key=lambda tensor: tensor.ndim).dtype
    scalars = [value for value in arguments.values() if type(value) is int]
    scalars += [int(tensor) for tensor in tensors if tensor.ndim == 0]
    return not all(fits(scalar, dtype) for scalar in scalars)
