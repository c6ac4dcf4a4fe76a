"""Tells the failures of known findings from new ones."""

from collections import defaultdict
from collections.abc import Iterable

from corpus.findings import Trigger
from fuzzer.triage.failing_case import FailingCase


class KnownTriggers:
    """Recognises a failure as a finding's before any time goes into shrinking it."""

    def __init__(self, triggers: Iterable[tuple[Trigger, str]] = ()) -> None:
        self._triggers: dict[tuple[str, ...], dict[Trigger, str]] = defaultdict(dict)
        for trigger, finding in triggers:
            self.add(trigger, finding)

    def add(self, trigger: Trigger, finding: str) -> None:
        self._triggers[trigger.exporter, *trigger.identity].setdefault(trigger, finding)

    def recognise(self, failing: FailingCase) -> str | None:
        """The finding with the most exacting trigger that matches."""
        matches = [pair for pair in self._like(failing) if pair[0].matches(failing.traits)]
        best = max(matches, key=lambda pair: sum(1 + len(traits) for _, traits in pair[0].needs), default=None)
        return best[1] if best else None

    def about(self, failing: FailingCase) -> "KnownTriggers":
        """The small part that can match this case, however it shrinks."""
        return KnownTriggers(self._like(failing))

    def _like(self, failing: FailingCase) -> list[tuple[Trigger, str]]:
        return list(self._triggers.get((failing.case.exporter, *failing.failure.identity), {}).items())
