"""Works out the traits of a program's calls from the values that reach them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from generators.eager.execution import Rejected, run_call, to_torch
from generators.program.dtypes import FLOATS, PARTS_OF, integer_range
from generators.program.program import Call, Program, Tensor, family
from generators.program.traits import AnyTrait, Keyword, Trait, dtype_trait
from generators.program.values import as_real, is_float, to_array


def traits_by_op(program: Program, values: Mapping[str, Tensor]) -> dict[str, frozenset[AnyTrait]]:
    found: dict[str, frozenset[AnyTrait]] = {}
    dynamic = {Trait.DYNAMIC_AXES} if program.is_dynamic else set()
    for call in program.calls:
        found[family(call.op)] = frozenset({*found.get(family(call.op), ()), *_call_traits(call, values), *dynamic})
    return found


def array_traits(array: np.ndarray) -> Iterator[Trait]:
    if trait := dtype_trait(array.dtype.name):
        yield trait
    if array.ndim != 1:
        yield Trait.HIGH_RANK if array.ndim else Trait.RANK_0
    if array.size == 0:
        yield Trait.EMPTY
        return
    array = as_real(array)
    wide = array.astype(np.float64)
    sizes = np.abs(wide[np.isfinite(wide)])
    checks = {
        Trait.NOT_FINITE: sizes.size < wide.size,
        Trait.ZEROS: (wide == 0).any(),
        Trait.NEGATIVE_VALUES: (wide < 0).any(),
        Trait.EQUAL_VALUES: np.unique(wide).size < wide.size,
        Trait.EXTREME_FLOATS: is_float(array) and ((sizes > 11) | ((sizes < 1e-3) & (sizes > 0))).any(),
        Trait.LARGE_INTEGERS: array.dtype.kind in "iu"
        and sizes.max() >= min(2**11, integer_range(array.dtype.name)[1] - 1),
    }
    yield from (trait for trait, holds in checks.items() if holds)


def _call_traits(call: Call, values: Mapping[str, Tensor]) -> Iterator[AnyTrait]:
    yield from (Keyword(key, value if _is_mode(value) else "") for key, value in call.options)
    if any(isinstance(arg, int | float | complex) for arg in call.args):
        yield Trait.PYTHON_SCALAR
    if any(isinstance(atom, complex) for atom in call.atoms()):
        yield Trait.COMPLEX
    if any(isinstance(atom, int | float) and atom < 0 for atom in call.atoms()):
        yield Trait.NEGATIVE_ARGUMENT
    operands = {name: values[name] for name in call.reads()}
    indices = _indices(call, operands)
    for name, operand in operands.items():
        traits = set(array_traits(to_array(operand)))
        if not operand.shape and _stands_for_a_number(call, operands, name):
            traits.remove(Trait.RANK_0)
        yield from traits - {dtype_trait(operand.dtype)} if name in indices else traits
    for name in call.results:  # dividing zero by zero is as much about NaN as being given one
        yield from {Trait.NOT_FINITE, Trait.EMPTY}.intersection(array_traits(to_array(values[name])))
    state = {tensor.dtype for _, tensor in call.layer.state} if call.layer else set()
    yield from filter(None, map(dtype_trait, state))
    if len(state | {operand.dtype for name, operand in operands.items() if name not in indices}) > 1:
        yield Trait.MIXED_DTYPES


def _is_mode(argument: object) -> bool:
    """An equation or a branch's body is only data."""
    return isinstance(argument, str) and bool(re.fullmatch(r"[a-z_-]+", argument))


def _indices(call: Call, operands: Mapping[str, Tensor]) -> set[str]:
    """Operands that are positions, masks or sizes. They cannot be floats, so their dtype says nothing."""
    whole = {name for name, operand in operands.items() if operand.dtype not in (*FLOATS, *PARTS_OF)}
    if len(whole) == len(operands):
        return set()
    tensors = {name: to_torch(operand) for name, operand in operands.items()}
    dtype = next(tensor.dtype for name, tensor in tensors.items() if name not in whole)
    return {name for name in whole if not _accepts(call, tensors | {name: tensors[name].to(dtype)})}


def _stands_for_a_number(call: Call, operands: Mapping[str, Tensor], name: str) -> bool:
    """Such as the end of a range. It cannot have an axis, so that it has none says nothing."""
    tensors = {other: to_torch(operand) for other, operand in operands.items()}
    vectors = {other: tensor.reshape(1) for other, tensor in tensors.items() if not tensor.ndim}
    return not _accepts(call, tensors | {name: vectors[name]}) and not _accepts(call, tensors | vectors)


def _accepts(call: Call, tensors: dict[str, Any]) -> bool:
    try:
        run_call(call, tensors)
    except Rejected:
        return False
    return True
