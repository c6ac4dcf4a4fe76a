"""How far rounding can move the result of an op on complex numbers.

Both parts of a number share the error of its magnitude, and all elements of a Fourier transform that of the largest.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import aten_name, call_torch, named_arguments, plain_tensors
from generators.eager.execution import dtype_name
from oracles.checks.aten_kinds import EXACT, is_inexact, is_pointwise, largest
from oracles.checks.tolerance import ulps

Signs = Callable[[torch.Size], Any]  # 1 or -1, for each element or for all

_ONLY_MOVES = frozenset(["complex", "conj_physical", "_conj_physical", "_to_copy"])
_ROUND_THOUGH_EXACT_ON_REALS = frozenset(["abs", "sgn"])
# Runtimes work out their twiddle factors in the dtype of the data, from angles that grow with the length.
_POINTS_PER_ULP = 8


def involves_complex(args: Any, result: Any) -> bool:
    return any(tensor.is_complex() for tensor in plain_tensors((args, result)))


def computes(name: str) -> bool:
    return name in _ROUND_THOUGH_EXACT_ON_REALS or not (name in _ONLY_MOVES or EXACT.fullmatch(name))


def disturbed(func: Any, args: Any, kwargs: dict[str, Any], result: Any, signs: Signs) -> Any:
    """The operands move too. That carries a number at a branch cut across it, and turns one near zero anywhere."""
    name = aten_name(func)
    if not computes(name) or not any(map(is_inexact, pytree.tree_leaves(result))):
        return result
    operands = pytree.tree_map_only(is_inexact, lambda one: _moved(one, _sizes(one), signs), args)
    result = call_torch(func, operands, kwargs)

    def with_its_own_error(out: torch.Tensor) -> torch.Tensor:
        if name.startswith("_fft"):
            return _moved(out, _error_of_a_transform(named_arguments(func, args, kwargs), out), signs)
        if name == "angle":  # as other approximations, it holds an absolute error near its zero
            return _moved(out, _sizes(out) + 1, signs)
        return _moved(out, _sizes(out) if is_pointwise(func) else _sizes(out) + largest(out), signs)

    return pytree.tree_map_only(is_inexact, with_its_own_error, result)


def _error_of_a_transform(call: dict[str, Any], out: torch.Tensor) -> torch.Tensor:
    """In units of the last place. One loud signal does not blur the others of its batch."""
    dims = list(call["dim"])
    if not dims or not out.numel():
        return _sizes(out)
    points = sum(max(out.shape[dim], call["self"].shape[dim]) for dim in dims)
    return _sizes(out).amax(dims, keepdim=True) * (1 + points / _POINTS_PER_ULP)


def _sizes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.abs().double().nan_to_num(0, 0, 0)


def _moved(tensor: torch.Tensor, sizes: torch.Tensor, signs: Signs) -> torch.Tensor:
    step = sizes * ulps(dtype_name(tensor.real))
    if not tensor.is_complex():
        return torch.empty_like(tensor).copy_(tensor + step * signs(tensor.shape))
    step = step + torch.finfo(tensor.dtype).smallest_normal  # zero has an angle only by its signs
    moved = torch.complex(tensor.real + step * signs(tensor.shape), tensor.imag + step * signs(tensor.shape))
    return torch.empty_like(tensor).copy_(moved)
