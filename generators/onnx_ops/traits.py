"""The traits of the calls in a program of ONNX nodes."""

import re
from collections.abc import Iterator, Mapping

from generators.eager.call_traits import array_traits
from generators.onnx_ops.schemas import schema_of
from generators.program.dtypes import FLOATS
from generators.program.program import Call, Program, Ref, Tensor
from generators.program.traits import AnyTrait, Keyword, Trait
from generators.program.values import to_array

_TAKE_ONLY_NUMBERS = re.compile(r"Range|If|\w+Window|MelWeightMatrix")


def traits_by_op(program: Program, opset: int, tensors: Mapping[str, Tensor]) -> dict[str, frozenset[AnyTrait]]:
    found: dict[str, frozenset[AnyTrait]] = {}
    dynamic = {Trait.DYNAMIC_AXES} if program.is_dynamic else set()
    for call in program.calls:
        found[call.op] = frozenset(
            {*found.get(call.op, ()), *_keywords(call, opset), *_of_its_data(call, tensors), *dynamic}
        )
    return found


def _keywords(call: Call, opset: int) -> Iterator[AnyTrait]:
    schema = schema_of(call.op, opset)
    for key, value in call.kwargs if schema else ():
        mode = re.sub("_(UPPER|LOWER)$", "", value) if isinstance(value, str) and key != "equation" else ""
        if mode or (schema and not schema.requires(key)):
            yield Keyword(key, mode)
    if any(isinstance(atom, int | float) and atom < 0 for atom in call.atoms()):
        yield Trait.NEGATIVE_ARGUMENT


def _of_its_data(call: Call, tensors: Mapping[str, Tensor]) -> Iterator[AnyTrait]:
    """Beside floats, integers are positions or masks, and an operand without axes is a number."""
    operands = [tensors[arg.name] for arg in call.args if isinstance(arg, Ref) and arg.name in tensors]
    floats = [operand for operand in operands if operand.dtype in FLOATS]
    for position, operand in enumerate(floats or operands):
        is_a_number = position > 0 or _TAKE_ONLY_NUMBERS.fullmatch(call.op)
        yield from set(array_traits(to_array(operand))) - ({Trait.RANK_0} if is_a_number else set())
    for name in filter(tensors.__contains__, call.results):
        yield from {Trait.NOT_FINITE, Trait.EMPTY}.intersection(array_traits(to_array(tensors[name])))
