"""What a call may return beside tensors and sizes: nested tuples, None, packed sequences and quantized tensors."""

from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from generators.eager.aten_mode import call_torch
from generators.program.program import Arg


def is_packed(value: Any) -> bool:
    """A packed sequence is one result. Later calls may take it whole, and it cannot be an output."""
    return isinstance(value, PackedSequence)


def is_quantized(value: Any) -> bool:
    """Later calls may take a quantized tensor too, and it cannot be an output either."""
    return torch.is_tensor(value) and value.is_quantized


def is_sequence(result: Any) -> bool:
    return isinstance(result, tuple | list) and not is_packed(result)


def flattened(result: Any) -> tuple[Any, ...]:
    if is_sequence(result):
        return tuple(item for part in result for item in flattened(part))
    return () if result is None else (result,)


def nesting_of(result: Any) -> Arg:
    """As `Call.nesting` has it."""
    is_nested = is_sequence(result) and any(part is None or is_sequence(part) for part in result)
    return _outline(result) if is_nested else None


def contents(value: Any) -> Any:
    """One result, with a packed sequence's steps or a quantized tensor's numbers in its place."""
    if is_quantized(value):
        return call_torch(value.dequantize, (), {})
    return value.data if is_packed(value) else value


def _outline(result: Any) -> Arg:
    return tuple(map(_outline, result)) if is_sequence(result) else result is not None
