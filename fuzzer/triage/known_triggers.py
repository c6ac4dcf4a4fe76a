"""Tells the failures of known findings from new ones."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from corpus.findings import Outline, Trigger
from corpus.identity import matches
from fuzzer.triage.failing_case import FailingCase
from generators.program.program import family
from oracles.results.installed import Inventory

Known = tuple[Trigger, str]  # with its finding


class KnownTriggers:
    """Recognises a failure with a reduced graph as a finding's, before any more time goes into it.

    A trigger is refuted once it is seen to claim a failure that proved to be another finding's. From then on it
    stands only for failures with the very outline that it was made from. Once one outline has led to two
    findings, outlines are no guide for that key, and all its failures are triaged in full.
    """

    def __init__(self, triggers: Iterable[Known] = ()) -> None:
        self._by_key: dict[Hashable, list[Known]] = defaultdict(list)
        self._refuted: set[Trigger] = set()
        self._ambiguous: set[Hashable] = set()  # keys
        self.findings: set[str] = set()
        for trigger, finding in triggers:
            self.add(trigger, finding)

    def add(self, trigger: Trigger, finding: str) -> None:
        self.findings.add(finding)
        alike = self._by_key[trigger.seen.key]
        if (trigger, finding) in alike:
            return
        for other, its_finding in alike:
            if its_finding == finding:
                continue
            if _claims(other, trigger):
                self._refuted.add(other)
            if _claims(trigger, other):
                self._refuted.add(trigger)
            if other.seen == trigger.seen:
                self._ambiguous.add(trigger.seen.key)
        alike.append((trigger, finding))

    def recognise(self, outline: Outline) -> str | None:
        """The finding whose triggers fit best. None if there is none, or more than one."""
        if outline.key in self._ambiguous:
            return None
        alike = self._by_key.get(outline.key, ())
        findings = {finding for trigger, finding in alike if trigger.seen == outline}
        if not findings:
            fitting = [known for known in alike if known[0] not in self._refuted and matches(known[0], outline)]
            findings = {
                finding for trigger, finding in fitting if not any(trigger.needs < other.needs for other, _ in fitting)
            }
        return findings.pop() if len(findings) == 1 else None

    def recognise_at_once(self, failing: FailingCase, inventory: Inventory) -> str | None:
        """None for a failure whose graph has yet to be reduced, whatever ops it holds."""
        return self.recognise(failing.outline(inventory)) if failing.is_irreducible(inventory) else None

    def about(self, failing: FailingCase) -> "KnownTriggers":
        """The part that can match this case however it shrinks, as a copy that a task can take along."""
        ops = {family(op) for op in failing.case.subject.ops}
        stored = (known for alike in self._by_key.values() for known in alike)
        part = KnownTriggers(known for known in stored if ops.issuperset(map(family, known[0].seen.ops)))
        part.findings |= self.findings
        return part


def _claims(trigger: Trigger, other: Trigger) -> bool:
    """Whether it fits the failure that the other was made from, and does not give way to the other."""
    return matches(trigger, other.seen) and not trigger.needs < other.needs
