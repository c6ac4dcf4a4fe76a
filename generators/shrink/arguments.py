"""Passes that simplify how ops are called."""

import math
from collections.abc import Iterator
from dataclasses import replace

from generators.program.program import Arg, Program
from generators.shrink.graph import with_call
from generators.shrink.problem import Problem


def drop_keywords(problem: Problem) -> Iterator[Program]:
    for call in problem.program.calls:
        yield with_call(problem.program, call, replace(call, kwargs=()))
        for key, _ in call.kwargs:
            kept = tuple(pair for pair in call.kwargs if pair[0] != key)
            yield with_call(problem.program, call, replace(call, kwargs=kept))
            if call.nesting and call.nesting[-1] is False:  # the keyword may be what made its last result None
                whole = replace(call, kwargs=kept, results=(*call.results, "unused"), nesting=None)
                yield with_call(problem.program, call, whole)
        if len(call.args) > 1 and call.spelling[-1].isalnum():  # a recorded call may give optional ones by position
            yield with_call(problem.program, call, replace(call, args=call.args[:-1]))


def spell_plainly(problem: Problem) -> Iterator[Program]:
    for call in problem.program.calls:
        yield with_call(problem.program, call, replace(call, spelling=problem.spellings[call.op][0]))


def simplify_arguments(problem: Problem) -> Iterator[Program]:
    for call in problem.program.calls:
        for args in _one_simpler(call.args):
            yield with_call(problem.program, call, replace(call, args=args))
        keys = [key for key, _ in call.kwargs]
        for values in _one_simpler(tuple(value for _, value in call.kwargs)):
            yield with_call(problem.program, call, replace(call, kwargs=tuple(zip(keys, values, strict=True))))


def _one_simpler(items: tuple[Arg, ...]) -> Iterator[tuple[Arg, ...]]:
    for i, item in enumerate(items):
        yield from ((*items[:i], simpler, *items[i + 1 :]) for simpler in _simpler(item))


def _simpler(arg: Arg) -> Iterator[Arg]:
    match arg:
        case bool():
            return
        case int():
            yield from (1, 0)
        case float():
            # A fraction stays one: an epsilon or a probability of 1 is a corner of its own.
            yield from (0.25,) if abs(arg) < 1 else (1.0, float(round(arg)) if math.isfinite(arg) else 2.0)
            yield float(f"{arg:.3g}")
        case complex():
            yield from (1.0, 1j)
        case slice():
            yield from (slice(*parts) for parts in _one_simpler((arg.start, arg.stop, arg.step)))
        case tuple() | list():
            if len(arg) > 1:
                yield from (arg[:-1], arg[1:])
            if len(arg) > 2:
                yield arg[:-2]  # pads come in pairs
            yield from (type(arg)(items) for items in _one_simpler(tuple(arg)))
