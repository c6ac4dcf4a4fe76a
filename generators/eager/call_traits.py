"""What is out of the ordinary about a call. In a minimal program, that is what its failure needs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from generators.eager.execution import Rejected, run_call, to_torch
from generators.program.dtypes import FLOATS, dtype_class, integer_range
from generators.program.model import Call, Program, Tensor, family
from generators.program.values import is_float, to_array


def traits_by_op(program: Program, values: Mapping[str, Tensor]) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = {}
    dynamic = {"dynamic axes"} if any(leaf.dynamic_axes for leaf in program.leaves) else set()
    for call in program.calls:
        found[family(call.op)] = frozenset({*found.get(family(call.op), ()), *_call_traits(call, values), *dynamic})
    return found


def array_traits(array: np.ndarray) -> Iterator[str]:
    if array.dtype.name != "float32":
        yield dtype_class(array.dtype.name)
    if array.ndim != 1:
        yield "rank 2+" if array.ndim else "a 0-d tensor"
    if array.size == 0:
        yield "an empty tensor"
        return
    wide = array.astype(np.float64)
    sizes = np.abs(wide[np.isfinite(wide)])
    checks = {
        "inf or NaN": sizes.size < wide.size,
        "zeros": (wide == 0).any(),
        "negative values": (wide < 0).any(),
        "equal values": np.unique(wide).size < wide.size,
        "extreme floats": is_float(array) and ((sizes > 11) | ((sizes < 1e-3) & (sizes > 0))).any(),
        "large integers": array.dtype.kind in "iu"
        and sizes.max() >= min(2**11, integer_range(array.dtype.name)[1] - 1),
    }
    yield from (trait for trait, holds in checks.items() if holds)


def _call_traits(call: Call, values: Mapping[str, Tensor]) -> Iterator[str]:
    yield from (f"{key}={value!r}" if _is_mode(value) else f"{key}=" for key, value in call.kwargs)
    if any(isinstance(arg, int | float) for arg in call.args):
        yield "a Python scalar"
    if any(isinstance(atom, int | float) and atom < 0 for atom in call.atoms()):
        yield "a negative argument"
    operands = {name: values[name] for name in call.reads()}
    indices = _indices(call, operands)
    for name, operand in operands.items():
        traits = set(array_traits(to_array(operand)))
        yield from traits - {dtype_class(operand.dtype)} if name in indices else traits
    for name in call.results:  # dividing zero by zero is as much about NaN as being given one
        yield from {"inf or NaN", "an empty tensor"}.intersection(array_traits(to_array(values[name])))
    if len({operand.dtype for name, operand in operands.items() if name not in indices}) > 1:
        yield "mixed dtypes"


def _is_mode(argument: object) -> bool:
    """A word such as "reflect" picks another translation. An equation or a branch's body is only data."""
    return isinstance(argument, str) and bool(re.fullmatch(r"[a-z_-]+", argument))


def _indices(call: Call, operands: Mapping[str, Tensor]) -> set[str]:
    """Operands that are positions, masks or sizes. They cannot be floats, so their dtype says nothing."""
    whole = {name for name, operand in operands.items() if operand.dtype not in FLOATS}
    if len(whole) == len(operands):
        return set()
    tensors = {name: to_torch(operand) for name, operand in operands.items()}
    dtype = next(tensor.dtype for name, tensor in tensors.items() if name not in whole)
    return {name for name in whole if not _accepts(call, tensors | {name: tensors[name].to(dtype)})}


def _accepts(call: Call, tensors: dict[str, Any]) -> bool:
    try:
        run_call(call, tensors)
    except Rejected:
        return False
    return True
