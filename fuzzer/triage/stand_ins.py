"""Finds the calls whose op does not matter, so that a cause common to many ops is one finding and not one for each."""

from dataclasses import replace
from itertools import combinations

from fuzzer.triage.shrinker import Shrinker
from generators.program.program import Call, Ref
from generators.shrink.graph import with_call
from generators.shrink.order import COPY

# Two of each, since one plain op could have a bug of its own.
_UNARY, _BINARY = ("abs", "neg"), ("add", "mul")


def substitute_plain_ops(shrinker: Shrinker) -> tuple[str, ...]:
    """Put a plain op in place of each call for which plain ops fail alike. Returns the ops that were put in."""
    substitutes = []
    for index in range(len(shrinker.program.calls)):
        program = shrinker.program
        call = program.calls[index]
        if call.op == COPY and len(program.calls) > 1:
            substitutes.append(COPY)
            continue
        options = [
            [
                with_call(program, call, Call(op, shrinker.spellings[op][0], args, results=call.results)).tidy()
                for op in ops
            ]
            for ops, args in _plain_calls(call)
        ]
        options = [pair for pair in options if len(pair[0].calls) == len(program.calls)]
        for first, second in options:
            if shrinker.adopt(first, control=second):
                substitutes.append(first.ops[index])
                break
    return tuple(substitutes)


def _plain_calls(call: Call) -> list[tuple[tuple[str, str], tuple[object, ...]]]:
    if len(call.results) != 1 or call.mutates or not call.reads():
        return []
    operands = [atom for atom in replace(call, kwargs=()).atoms() if isinstance(atom, Ref | float | bool)]
    operands += [value for _, value in call.kwargs if isinstance(value, Ref | float | bool)]
    operands.sort(key=lambda operand: not isinstance(operand, Ref))
    pairs = [pair for pair in combinations(operands[:3], 2) if isinstance(pair[0], Ref)]
    return [(_UNARY, (operands[0],)), *((_BINARY, pair) for pair in pairs)]
