"""`cond`, `while_loop` and `scan` in plain Python. The real ones take a second to compile, so only exporters get them.

Each comes twice: as a module runs it, and with the rules that PyTorch has for it, which decide whether a call is valid.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch.utils import _pytree as pytree

Function = Callable[..., Any]

MAX_TRIPS = 32  # a shrinker may take away whatever ends a loop


def _is_traced() -> bool:
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def cond(predicate: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()) -> Any:
    if _is_traced():
        return torch.cond(predicate, true_fn, false_fn, operands)
    return true_fn(*operands) if predicate else false_fn(*operands)


def while_loop(cond_fn: Function, body_fn: Function, carried: Sequence[Any]) -> Any:
    if _is_traced():
        return torch.while_loop(cond_fn, body_fn, carried)
    carried = tuple(tensor.clone() for tensor in carried)
    for _ in range(MAX_TRIPS):  # a valid loop ends by itself, but not always when a check disturbs its values
        if not cond_fn(*carried):
            break
        carried = body_fn(*carried)
    return carried


def scan(combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    if _is_traced():
        return torch._higher_order_ops.scan(combine_fn, init, xs, dim=dim, reverse=reverse)
    first = pytree.tree_leaves(xs)[0]
    axis, carry, ys = dim % first.ndim, init, []
    for step in range(first.shape[axis])[:: -1 if reverse else 1]:
        carry, y = combine_fn(carry, pytree.tree_map(lambda x, step=step: x.select(axis, step), xs))
        ys.append(y)
    # A result with too few axes is stacked along its first.
    stacked = pytree.tree_map(
        lambda *parts: torch.stack(parts, axis if axis <= parts[0].ndim else 0), *ys[:: -1 if reverse else 1]
    )
    return carry, stacked


def _checked_cond(predicate: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()) -> Any:
    """Both branches run: an exporter sees both, and an optimizer may compute both."""
    _demand(isinstance(predicate, bool) or _is_a_flag(predicate), "the predicate must be one bool")
    _demand(callable(true_fn) and callable(false_fn), "the branches must be functions")
    _demand(isinstance(operands, tuple) and _are_tensors(operands), "the operands must be a tuple of tensors")
    _demand(all(_takes_so_many(branch, operands) for branch in (true_fn, false_fn)), "the branches take other operands")
    yes, no = true_fn(*operands), false_fn(*operands)
    _demand(_are_alike(yes, no, lambda one: (one.dtype, one.ndim)), "the branches must agree in dtypes and ranks")
    _demand(all(map(is_dense, pytree.tree_leaves((yes, no)))), "the results must be laid out as new tensors are")
    return yes if predicate else no


def _checked_while_loop(cond_fn: Function, body_fn: Function, carried: Sequence[Any]) -> Any:
    _demand(callable(cond_fn) and callable(body_fn), "the condition and the body must be functions")
    _demand(isinstance(carried, tuple) and _are_tensors(carried), "what is carried must be a tuple of tensors")
    for trip in range(MAX_TRIPS):
        goes_on = cond_fn(*carried)
        _demand(_is_a_flag(goes_on) and goes_on.ndim == 0, "the condition must be a 0-d bool")
        if goes_on or trip == 0:  # the body of a loop that never runs is exported all the same
            after = body_fn(*carried)
            _demand(_are_alike(after, carried, _layout), "the body must keep the dtypes, shapes and strides")
        if not goes_on:
            return tuple(tensor.clone() for tensor in carried)
        carried = after
    raise ValueError("the loop goes on for too long")


def _checked_scan(combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False) -> Any:
    sequences = pytree.tree_leaves(xs)
    _demand(callable(combine_fn) and _are_tensors(init) and _are_tensors(xs), "it takes a function and tensors")
    _demand(sequences and type(dim) is int and -sequences[0].ndim <= dim < sequences[0].ndim, "there is no such axis")
    axis = dim % sequences[0].ndim
    lengths = {x.shape[axis] if axis < x.ndim else 0 for x in sequences}
    _demand(len(lengths) == 1 and 0 < min(lengths) <= MAX_TRIPS, "the sequences must have one length, and a short one")
    outputs = []

    def checked(carry: Any, x: Any) -> Any:
        result = combine_fn(carry, x)
        _demand(isinstance(result, tuple) and len(result) == 2, "the body must return a carry and an output")
        _demand(_are_alike(result[0], carry, _layout), "the body must keep the dtypes, shapes and strides")
        outputs.append(result[1])
        _demand(_are_alike(result[1], outputs[0], _layout), "every step must have an output of the same shape")
        return result

    return scan(checked, init, xs, dim=dim, reverse=reverse)


def is_dense(tensor: torch.Tensor) -> bool:
    """More than contiguous: the strides of short axes count too."""
    return tensor.storage_offset() == 0 and tensor.stride() == torch.empty(tensor.shape, device="meta").stride()


def _demand(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(rule)


def _takes_so_many(function: Function, operands: Sequence[Any]) -> bool:
    """For a branch that is a plain expression. A drawn body sees to that itself."""
    return not isinstance(function, FunctionType) or function.__code__.co_argcount == len(operands)


def _is_a_flag(value: Any) -> bool:
    return torch.is_tensor(value) and value.dtype == torch.bool and value.numel() == 1


def _are_tensors(tree: Any) -> bool:
    return all(map(torch.is_tensor, pytree.tree_leaves(tree)))


def _are_alike(one: Any, other: Any, aspect: Callable[[torch.Tensor], object]) -> bool:
    return _are_tensors((one, other)) and pytree.tree_map(aspect, one) == pytree.tree_map(aspect, other)


def _layout(tensor: torch.Tensor) -> object:
    return tensor.dtype, tuple(tensor.shape), tensor.stride()


@dataclass(frozen=True)
class Construct:
    plain: Function
    checked: Function
    may_repeat_operands: bool = False


CONSTRUCTS = {
    "torch.cond": Construct(cond, _checked_cond, may_repeat_operands=True),
    "torch.while_loop": Construct(while_loop, _checked_while_loop),
    "torch._higher_order_ops.scan": Construct(scan, _checked_scan),
}
