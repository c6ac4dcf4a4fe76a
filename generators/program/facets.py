"""The facets of a program: each keyword, mode and kind of argument that it has, and each pair of them.

A sweep is done with an op when its programs have had them all. Spellings that make the same ATen call, such as
`x + y`, `x.add(y)` and `torch.add(x, y)`, have the same facets.
"""

import itertools
import math
from collections.abc import Iterator, Mapping

from generators.program.dtypes import FLOATS
from generators.program.program import Arg, Body, Call, DType, Leaf, Program, Ref, Tensor

DYNAMIC = "dynamic"

_PAIR = " & "
_ROOMY = 32  # elements, among which the values of two operands meet in most ways
_TINY = 1e-6


def facets_of(program: Program, op: str) -> set[str]:
    """Pairs only for the calls of this op: a pattern has too many."""
    leaves = {leaf.name: leaf for leaf in program.leaves}
    first = program.leaves[0].value if program.leaves else None
    dtype = first.dtype if first else "float32"
    facets = {f"shape:{word}" for word in _shape_words(first)} if first else set()
    settings = [f"dtype:{dtype}", *([DYNAMIC] if program.is_dynamic else [])]
    facets.update(settings)
    if first and first.size >= _ROOMY:
        facets.add(f"dtype:{dtype}{_PAIR}shape:roomy")
    for call in program.all_calls:
        own = sorted(set(_of_a_call(call, leaves, first)))
        if call.op == op:
            rank = [f"shape:rank {min(len(first.shape), 4)}"] if first else []
            broad = ["dtype:floats" if dtype in FLOATS else "dtype:others", *settings[1:], *rank]
            facets.update(own, map(_PAIR.join, (*itertools.combinations(own, 2), *itertools.product(own, broad))))
        else:
            facets.update(f"{call.op}.{facet}" for facet in own)
    return facets


def is_a_pair(facet: str) -> bool:
    return _PAIR in facet


def is_of_an_argument(facet: str) -> bool:
    return "=" in facet and not is_a_pair(facet)


def is_of_another_op(facet: str) -> bool:
    return "." in facet.partition("=")[0]


def _shape_words(tensor: Tensor) -> Iterator[str]:
    yield f"rank {min(len(tensor.shape), 4)}"
    if not tensor.size:
        yield "empty"
    elif 1 in tensor.shape:
        yield "an axis of 1"


def _of_a_call(call: Call, leaves: Mapping[str, Leaf], first: Tensor | None) -> Iterator[str]:
    name = call.layer.name if call.layer else call.spelling.rpartition(".")[2]
    yield f"name={name if name.isidentifier() else call.op}"
    if not call.options:
        yield "no keywords"
    built_with = enumerate(call.layer.args if call.layer else (), 100)
    for key, value in (*enumerate(call.args), *built_with, *call.options):
        if not (isinstance(value, Ref) and value.name in leaves and leaves[value.name].value is first):
            yield from (f"{key}={kind}" for kind in _kinds(value, leaves, first))


def _kinds(argument: Arg, leaves: Mapping[str, Leaf], first: Tensor | None) -> Iterator[str]:
    match argument:
        case Ref(name) if first and name in leaves:
            yield _of_an_operand(leaves[name], first)
        case Ref() | Body():
            yield "computed"
        case tuple() | list():
            yield f"{min(len(argument), 4)} items"
            yield from (kind for item in argument for kind in _kinds(item, leaves, first))
            if len(set(map(repr, argument))) > 1 and all(isinstance(item, int) for item in argument):
                yield "uneven"
        case slice(start=start, stop=stop, step=step):
            yield ":".join("" if end is None else next(_kinds(end, leaves, first)) for end in (start, stop, step))
        case DType(name):
            yield "the same dtype" if first and name == first.dtype else "floats" if name in FLOATS else "integers"
        case bool() | str() | None:
            yield str(argument)
        case int() | float():
            yield f"{type(argument).__name__} {_size_of(argument)}"
        case _:
            yield type(argument).__name__


def _of_an_operand(leaf: Leaf, first: Tensor) -> str:
    tensor = leaf.value
    if tensor.dtype != first.dtype:
        return (
            f"a tensor of {'floats' if tensor.dtype in FLOATS else 'bools' if tensor.dtype == 'bool' else 'integers'}"
        )
    if not tensor.size:
        return "an empty tensor"
    if leaf.kind != "input":
        return "a constant" if tensor.size > 1 else "a constant number"
    return "a like tensor" if tensor.shape == first.shape else f"a tensor of rank {min(len(tensor.shape), 2)}"


def _size_of(number: float) -> str:
    if number in (0, 1, -1) or not math.isfinite(number):
        return str(number + 0)
    if abs(number) < _TINY:
        return "tiny"
    return "negative" if number < 0 else "positive"
