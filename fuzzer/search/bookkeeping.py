"""A campaign's dealings with the corpus. Findings and waiting failures are written at once, and counts in bulk."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from corpus import identity
from corpus.findings import Cell, Hit, Outcome, Specimen, Status, Trigger
from corpus.store.corpus import Corpus, Origin
from fuzzer.search.events import Progress
from fuzzer.search.triage_queue import QueueEntry
from fuzzer.triage.failing_case import FailingCase, unexamined
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import TriageResult
from oracles.results.failures import DEATHS, Excuse, Verdict
from oracles.results.installed import Inventory

_NOT_AGAIN = Excuse("it showed once, and not again")


class Bookkeeper:
    def __init__(self, corpus: Corpus, origin: Origin, progress: Progress, inventory: Inventory) -> None:
        self._inventory = inventory
        self.known = KnownTriggers(corpus.triggers())
        self._corpus, self._origin, self._progress = corpus, origin, progress
        self._hits: Counter[Hit] = Counter()
        self._tallies: dict[str, Counter[tuple[Cell, Outcome]]] = defaultdict(Counter)
        self._unshrunk: dict[str, Specimen] = {}

    def pending(self) -> Iterator[QueueEntry]:
        for finding in self._corpus.findings():
            is_ours = finding.status == Status.PENDING and set(finding.plugins) <= set(self._origin.plugins)
            if is_ours and (specimen := self._corpus.sound_specimen(finding.id)):
                failing = FailingCase(specimen.case, specimen.failure, specimen.traits)
                yield QueueEntry(failing, finding.id, is_inherited=True)

    def keep_waiting(self, entry: QueueEntry) -> QueueEntry:
        return replace(entry, pending=self._corpus.add_pending(unexamined(entry.failing), self._origin))

    def known_as(self, entry: QueueEntry) -> str | None:
        """The finding that it belongs to, as far as that can be told without a worker. Writes nothing."""
        return self.known.recognise_at_once(entry.failing, self._inventory)

    def count_as_known(self, entry: QueueEntry, finding: str) -> None:
        self._settle(entry, finding)
        if entry.leads_its_case:
            self._progress.known_failures += 1

    def conclude(self, entry: QueueEntry, result: TriageResult) -> str | None:
        """Store what a full triage made of a failure. Returns the id of the finding, if it is news."""
        finding, is_news = "", False
        if result.specimen:
            finding, is_news = self._store(entry, result.specimen, result.triggers)
        elif not result.is_off_topic:
            self._keep_unconfirmed(entry)
        elif not entry.is_inherited:  # an inherited one stays, for a wider campaign
            self._settle(entry, "")
        if entry.sampled_from:
            self._progress.known_sampled += 1
            if finding != entry.sampled_from:
                self._progress.known_different += 1
        return finding if is_news else None

    def _store(self, entry: QueueEntry, specimen: Specimen, triggers: Sequence[Trigger]) -> tuple[str, bool]:
        with self._corpus.writing():
            finding, is_news = self._corpus.add(specimen, self._origin)
            self._corpus.add_triggers(finding, triggers)
            if is_news:
                self._settle(entry, finding)
            else:
                self.count_as_known(entry, finding)
        for trigger in triggers:
            self.known.add(trigger, finding)
        return finding, is_news

    def adopt(self, specimen: Specimen) -> str:
        """A finding that is there keeps its own cases: this one may fail only with a change that is never merged."""
        finding = self._corpus.id_for(identity.short_id(identity.signature(specimen)))
        is_a_bug = specimen.failure.verdict == Verdict.BUG
        if (
            finding is None
            or not self._corpus.is_sound(finding)
            or self._corpus.finding(finding).status == Status.FIXED
        ):
            finding, is_news = self._corpus.add(specimen, self._origin)
            if is_news and is_a_bug:
                self._progress.new_ids.append(finding)
        if is_a_bug:
            self._progress.seen_ids.add(finding)
        self._corpus.record_hits(self._origin, {Hit(finding, specimen.case.opset, ""): 1})
        return finding

    def _keep_unconfirmed(self, entry: QueueEntry) -> None:
        """It is no bug, but may be the only trace of one that comes and goes. A death may be anyone's doing."""
        self._settle(entry, "")
        self._progress.unconfirmed += 1
        if entry.failing.failure.symptom in DEATHS:
            return
        failure = replace(entry.failing.failure, verdict=Verdict.UNSPECIFIED, kind=_NOT_AGAIN)
        self.keep_unshrunk(replace(entry.failing, failure=failure))

    def keep_unshrunk(self, failing: FailingCase) -> None:
        """Gaps and unspecified differences are kept as they come: they are not worth the time of a shrink."""
        specimen = unexamined(failing)
        finding = identity.short_id(identity.signature(specimen))
        self._unshrunk.setdefault(finding, specimen)
        self._hit(finding, failing)

    def tally(self, environment: str, cell: Cell, outcome: Outcome) -> None:
        self._tallies[environment][cell, outcome] += 1

    def count_stored(self, waiting: Iterable[QueueEntry]) -> int:
        """By what the corpus holds, whatever became of the writes."""
        return len(self._corpus.pending_ids() & {entry.pending for entry in waiting})

    def save(self, waiting: Iterable[QueueEntry] = ()) -> None:
        """Those that are left `waiting` at the end are counted as hits if they are recognised by now."""
        corpus, origin = self._corpus, self._origin
        with corpus.writing():
            for entry in waiting:
                if finding := entry.sampled_from or self.known_as(entry):
                    self.count_as_known(entry, finding)
            for specimen in self._unshrunk.values():
                corpus.add(specimen, origin)
            corpus.record_hits(origin, self._hits)
            for environment, tallies in self._tallies.items():
                corpus.record_tallies(environment, tallies)
            corpus.record_progress(origin, self._progress.seconds, self._progress.cases)
        for gathered in (self._unshrunk, self._hits, self._tallies):
            gathered.clear()

    def _settle(self, entry: QueueEntry, finding: str) -> None:
        if entry.pending:
            self._corpus.settle_pending(entry.pending, finding if entry.is_inherited else "")
        if finding:
            self._hit(finding, entry.failing)
            self._progress.seen_ids.add(finding)

    def _hit(self, finding: str, failing: FailingCase) -> None:
        # In a longer program, the inputs' dtypes need not be those of the op at fault.
        dtype = failing.case.subject.dtypes[0] if len(failing.traits) == 1 and failing.case.subject.dtypes else ""
        self._hits[Hit(finding, failing.case.opset, dtype)] += 1
