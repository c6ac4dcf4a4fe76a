"""Failures that wait for triage, and telling them from those that are known."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from corpus.findings import Traits, Trigger
from oracles.cases import Case
from oracles.results.failures import Failure


@dataclass(frozen=True)
class Suspect:
    case: Case
    failure: Failure
    traits: Traits

    @property
    def backends(self) -> tuple[str, ...]:
        """All that is needed to see the failure again."""
        return (self.failure.backend,) if self.failure.backend else ()


class Known:
    """Recognises a failure as a finding's before any time goes into shrinking it."""

    def __init__(self, triggers: Iterable[tuple[Trigger, str]] = ()) -> None:
        self._triggers: dict[tuple[str, ...], dict[Trigger, str]] = defaultdict(dict)
        for trigger, finding in triggers:
            self.add(trigger, finding)

    def add(self, trigger: Trigger, finding: str) -> None:
        self._triggers[trigger.exporter, *trigger.identity].setdefault(trigger, finding)

    def recognise(self, suspect: Suspect) -> str | None:
        """The finding with the most exacting trigger that matches."""
        matches = [pair for pair in self._like(suspect) if pair[0].matches(suspect.traits)]
        best = max(matches, key=lambda pair: sum(1 + len(traits) for _, traits in pair[0].needs), default=None)
        return best[1] if best else None

    def about(self, suspect: Suspect) -> "Known":
        """The small part that can match this suspect, however it shrinks."""
        return Known(self._like(suspect))

    def _like(self, suspect: Suspect) -> list[tuple[Trigger, str]]:
        return list(self._triggers.get((suspect.case.exporter, *suspect.failure.identity), {}).items())
