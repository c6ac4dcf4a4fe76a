"""How often each facet of an op has been tried, and so which of several draws has the most that is new."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from generators.program.facets import DYNAMIC, is_a_pair, is_of_an_argument, is_of_another_op

_WORTH_OF_A_PAIR = 0.25
_LEAST_HOPE = 0.1  # a second bug may sit behind the first
_ARGUMENTS_PER_DYNAMIC_TRY = 8
_MOST_ARGUMENTS = 12  # or patterns, which are the slowest, would take all of the time for dynamic axes
_FORMS_WITHOUT_ARGUMENTS, _MIDDLING_FORMS = 3, 7
_MOST_BREADTH = 3.0
_TRIES_OF_THE_BLOCKED = 3  # that count as one try that got through


@dataclass(frozen=True)
class Sweep:
    """Of one op or pattern. A program is blocked if it fails on its example, which hides all else about it."""

    counts: dict[str, tuple[int, int]] = field(default_factory=dict)  # by facet: got through, blocked

    def record(self, facets: Iterable[str], is_blocked: bool) -> None:
        for facet in facets:
            through, blocked = self.counts.get(facet, (0, 0))
            self.counts[facet] = through + (not is_blocked), blocked + is_blocked

    def news(self, facets: Collection[str]) -> float:
        """About 1 for each facet that was never tried, and less for a pair."""
        return math.fsum(self._novelty(facet) * (_WORTH_OF_A_PAIR if is_a_pair(facet) else 1) for facet in facets)

    def worth(self, facets: Collection[str]) -> float:
        """The root keeps the call with the most keywords from winning every time."""
        return min(map(self._hope, facets)) * self.news(facets) / math.sqrt(len(facets))

    @property
    def breadth(self) -> float:
        """How many programs the op needs, beside 1 for a middling one: `sin` has one form, and `conv2d` dozens."""
        own = sum(is_of_an_argument(facet) and not is_of_another_op(facet) for facet in self.counts)
        return min((_FORMS_WITHOUT_ARGUMENTS + own) / _MIDDLING_FORMS, _MOST_BREADTH)

    @property
    def need_of_dynamic_axes(self) -> float:
        """From 0 to 1. The more arguments an op has, the more of its translation may turn on a size."""
        arguments = min(sum(map(is_of_an_argument, self.counts)), _MOST_ARGUMENTS)
        tries = sum(self.counts.get(DYNAMIC, ()))
        return min(arguments / _ARGUMENTS_PER_DYNAMIC_TRY / (1 + tries), 1.0)

    def copy(self) -> "Sweep":
        return Sweep(dict(self.counts))

    def _novelty(self, facet: str) -> float:
        through, blocked = self.counts.get(facet, (0, 0))
        return (1 + through + blocked / _TRIES_OF_THE_BLOCKED) ** -3

    def _hope(self, facet: str) -> float:
        through, blocked = self.counts.get(facet, (0, 0))
        return 1.0 if through or is_a_pair(facet) else max(1 / max(blocked, 1) ** 2, _LEAST_HOPE)
