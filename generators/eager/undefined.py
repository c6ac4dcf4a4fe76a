"""Notices when a run does something whose result PyTorch does not promise.

Rules are keyed by ATen op, so that they hold for a user's own model too. Each sits beside its op's declaration;
the few that hold for every op are here.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from generators.catalogue import catalogue

# A rule gets the call's arguments by their ATen names, defaults filled in.
Arguments = dict[str, Any]
Rule = Callable[[Arguments], object]

_rules: dict[str, list[tuple[str, Rule]]] = {}
_guards: dict[str, list[tuple[str, Rule]]] = {}


def undefined(reason: str, *aten_ops: str) -> Callable[[Rule], Rule]:
    """Declare that these ATen ops, and their in-place forms, promise nothing when the rule returns true."""

    def register(rule: Rule) -> Rule:
        for name in aten_ops:
            _rules.setdefault(name, []).append((reason, rule))
        return rule

    return register


def unchecked(reason: str, *aten_ops: str) -> Callable[[Rule], Rule]:
    """Declare bad arguments that these kernels fail to refuse. They would corrupt memory, so the call never runs."""

    def register(rule: Rule) -> Rule:
        for name in aten_ops:
            _guards.setdefault(name, []).append((reason, rule))
        return rule

    return register


class AtenMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch._dynamo, which takes seconds


class Watcher(AtenMode):
    """While active, keeps the first reason for which the run's values are not defined."""

    def __init__(self) -> None:
        super().__init__()
        catalogue()
        self.reason = ""
        self.rule_error: Exception | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for reason, guard in _guards.get(aten_name(func), ()):
            if guard(named_arguments(func, args, kwargs)):
                raise ValueError(reason)
        # Rules see only calls that PyTorch accepts, with the operands as they were before it wrote to them.
        before = (args[0].clone(), *args[1:]) if func._schema.is_mutable and torch.is_tensor(args[0]) else args
        result = func(*args, **kwargs)
        if not self.reason:
            try:
                self.reason = _overlap(func, args) or _reason(func, named_arguments(func, before, kwargs), result)
            except Exception as error:  # kept apart, or it would pass for PyTorch rejecting the call
                self.rule_error = error
        return result

    def verdict(self) -> str:
        if self.rule_error:
            raise self.rule_error
        return self.reason


def aten_name(func: Any) -> str:
    name: str = func.overloadpacket.__name__
    return name if name.startswith("__") else name.removesuffix("_")


def named_arguments(func: Any, args: Any, kwargs: Arguments) -> Arguments:
    schema = func._schema.arguments
    return {item.name: args[i] if i < len(args) else item.default_value for i, item in enumerate(schema)} | kwargs


def is_integer(value: Any) -> bool:
    return torch.is_tensor(value) and not (value.is_floating_point() or value.is_complex() or value.dtype == torch.bool)


def fits(value: Any, dtype: torch.dtype) -> bool:
    """Whether converting a float tensor or a number to `dtype` is defined."""
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return True
    limits = torch.iinfo(dtype)
    if not torch.is_tensor(value):
        return math.isfinite(value) and limits.min <= value <= limits.max
    if not value.is_floating_point():
        return True  # integers wrap, in PyTorch and in ONNX
    wide = value.double()
    return bool(((wide >= limits.min) & (wide < float(limits.max + 1))).all())


def is_finite(*tensors: torch.Tensor) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def has_repeats(values: torch.Tensor, dim: int) -> bool:
    if values.ndim == 0 or values.shape[dim] < 2:
        return False
    ordered = values.movedim(dim, -1).sort().values
    return bool((ordered[..., 1:] == ordered[..., :-1]).any())


def _overlap(func: Any, args: Any) -> str:
    """PyTorch refuses only the plainest cases of a write whose result depends on the order of its elements."""
    if not func._schema.is_mutable or torch.Tag.inplace_view in func.tags or not torch.is_tensor(args[0]):
        return ""
    target = args[0]
    if target.numel() == 0:
        return ""
    if not target.is_contiguous() and has_repeats(_addresses(target), 0):
        return "elements that share memory are written to"
    for other in pytree.tree_leaves(args[1:]):
        if torch.is_tensor(other) and other.untyped_storage() is target.untyped_storage():
            written, read = _addresses(target), _addresses(other)
            in_step = torch.Tag.pointwise in func.tags and other.shape == target.shape and torch.equal(written, read)
            if not in_step and torch.isin(read, written).any():
                return "an op writes to memory that it also reads"
    return ""


def _addresses(view: torch.Tensor) -> torch.Tensor:
    memory = torch.arange(view.untyped_storage().nbytes() // view.element_size())
    return memory.as_strided(view.shape, view.stride(), view.storage_offset()).flatten()


def _reason(func: Any, arguments: Arguments, result: Any) -> str:
    name = aten_name(func)
    for reason, rule in _rules.get(name, ()):
        if rule(arguments):
            return reason
    # Attention, dropout and rrelu carry the tag for training alone.
    switched_off = any(arguments.get(key) == 0 for key in ("dropout_p", "train", "training"))
    if torch.Tag.nondeterministic_seeded in func.tags and not switched_off:
        return "the values are random"
    source, dtype = arguments.get("self"), arguments.get("dtype")
    if isinstance(dtype, torch.dtype) and torch.is_tensor(source) and not fits(source, dtype):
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
