"""Tells which patterns may hold an op, so that a campaign aimed at the op also meets it in its usual company."""

from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType

from generators.catalogue import patterns
from generators.program.program import family


def patterns_that_name(ops: tuple[str, ...]) -> list[str]:
    """A guess from the strings in their code, since drawing them all takes seconds. `f"conv{n}d"` names a family."""
    return [name for name in patterns() if all({op, family(op)} & _words_of(name) for op in ops)]


def words_by_pattern() -> dict[str, frozenset[str]]:
    return {name: _words_of(name) for name in patterns()}


@cache
def _words_of(name: str) -> frozenset[str]:
    return frozenset(_words(patterns()[name], {}, set()))


def _words(part: object, scope: dict[str, object], seen: set[int]) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, tuple | list):
        for item in part:
            yield from _words(item, scope, seen)
    elif isinstance(part, FunctionType) and id(part) not in seen:
        seen.add(id(part))
        yield from _words(part.__code__, part.__globals__, seen)
    elif isinstance(part, CodeType):
        yield from _words([*part.co_consts, *map(scope.get, part.co_names)], scope, seen)
