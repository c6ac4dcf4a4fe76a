"""Tells which of several draws of one op is least like the programs that were tried."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from generators.program.program import Arg, Call, Leaf, Program, family
from generators.program.traits import dtype_trait


class Novelty:
    """Counts pairs of an op's facets, since few bugs need more than two things at once."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def choose(self, programs: Sequence[Program]) -> Program:
        """The chosen one counts as tried from then on."""
        if len(programs) == 1:
            return programs[0]
        pairs = {program: set(_pairs(program)) for program in programs}
        best = max(programs, key=lambda program: self._news(pairs[program]))
        self._seen.update(pairs[best])
        return best

    def _news(self, pairs: set[int]) -> float:
        # The root keeps the longest program, and the call with the most keywords, from winning every time.
        return math.fsum(1 / (1 + self._seen[pair]) for pair in pairs) / math.sqrt(len(pairs))


def _pairs(program: Program) -> Iterator[int]:
    leaves = {leaf.name: leaf for leaf in program.leaves}
    makers = {name: family(call.op) for call in program.calls for name in call.results}
    for call in program.calls:
        facets = sorted(set(_facets(call, leaves)))
        yield from (hash((call.op, *pair)) for pair in itertools.combinations_with_replacement(facets, 2))
        yield from (hash((call.op, makers[name])) for name in call.reads() if name in makers)


def _facets(call: Call, leaves: Mapping[str, Leaf]) -> Iterator[str]:
    yield " ".join(key for key, _ in call.options)  # leaving a keyword out is a form too
    yield from (f"{key}={_kind(value)}" for key, value in (*enumerate(call.args), *call.options))
    yield call.layer.name if call.layer else "function"
    operands = [leaves[name] for name in call.reads() if name in leaves]
    yield "+".join(dict.fromkeys(dtype_trait(leaf.value.dtype) or "float32" for leaf in operands))
    for leaf in operands[:1]:
        yield f"rank {min(max(len(leaf.value.shape), 1), 3)}"
        yield f"dynamic {[axis - len(leaf.value.shape) for axis in leaf.dynamic_axes]}"


def _kind(argument: Arg) -> str:
    if isinstance(argument, bool | str):
        return str(argument)
    if isinstance(argument, int | float):
        return f"{type(argument).__name__} {(argument > 0) - (argument < 0)}"
    return type(argument).__name__
