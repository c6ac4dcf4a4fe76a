"""A campaign's dealings with the corpus. Findings are written at once; counts are gathered and written in bulk."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from corpus import identity
from corpus.findings import Cell, Hit, Outcome, Specimen, Status
from corpus.store.corpus import Corpus, Origin
from fuzzer.search.events import Progress
from fuzzer.search.scheduler import QueueEntry
from fuzzer.triage.failing_case import FailingCase, unexamined
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import TriageResult


class Bookkeeper:
    def __init__(self, corpus: Corpus, origin: Origin, progress: Progress) -> None:
        self.known = KnownTriggers(corpus.triggers())
        self._corpus, self._origin, self._progress = corpus, origin, progress
        self._hits: Counter[Hit] = Counter()
        self._tallies: dict[str, Counter[tuple[Cell, Outcome]]] = defaultdict(Counter)
        self._unshrunk: dict[str, Specimen] = {}

    def pending(self) -> Iterator[QueueEntry]:
        for finding in self._corpus.findings():
            if finding.status == Status.PENDING and set(finding.plugins) <= set(self._origin.plugins):
                specimen = self._corpus.specimen(finding.id)
                yield QueueEntry(FailingCase(specimen.case, specimen.failure, specimen.traits), finding.id)

    def recognise(self, entry: QueueEntry) -> bool:
        finding = self.known.recognise(entry.failing)
        if finding:
            self._settle(entry, finding)
        return finding is not None

    def conclude(self, entry: QueueEntry, result: TriageResult) -> str | None:
        """Store what triage made of a failure. Returns the id of the finding, if it is news."""
        if result.is_off_topic:  # if it was pending, it stays so for a wider campaign
            return None
        finding, is_news = result.known_as or "", False
        with self._corpus.writing():
            if result.specimen:
                finding, is_news = self._corpus.add(result.specimen, self._origin)
            if finding:
                self._corpus.add_triggers(finding, result.triggers)
            self._settle(entry, finding)
        if not finding:
            self._progress.unconfirmed += 1
            return None
        for trigger in result.triggers:
            self.known.add(trigger, finding)
        return finding if is_news else None

    def keep_unshrunk(self, failing: FailingCase) -> None:
        """Gaps and unspecified differences are kept as they come: they are not worth the time of a shrink."""
        specimen = unexamined(failing)
        finding = identity.short_id(identity.signature(specimen))
        self._unshrunk.setdefault(finding, specimen)
        self._hit(finding, failing)

    def tally(self, environment: str, cell: Cell, outcome: Outcome) -> None:
        self._tallies[environment][cell, outcome] += 1

    def save(self, waiting: Iterable[QueueEntry] = ()) -> None:
        corpus, origin = self._corpus, self._origin
        with corpus.writing():
            left = {corpus.add_pending(unexamined(one.failing), origin) for one in waiting if not self.recognise(one)}
            for specimen in self._unshrunk.values():
                corpus.add(specimen, origin)
            corpus.record_hits(origin, self._hits)
            for environment, tallies in self._tallies.items():
                corpus.record_tallies(environment, tallies)
            corpus.record_progress(origin, self._progress.seconds, self._progress.cases)
        self._progress.pending = len(left)
        for gathered in (self._unshrunk, self._hits, self._tallies):
            gathered.clear()

    def _settle(self, entry: QueueEntry, finding: str) -> None:
        if entry.pending:
            self._corpus.settle_pending(entry.pending, finding)
        if finding:
            self._hit(finding, entry.failing)
            self._progress.seen_ids.add(finding)

    def _hit(self, finding: str, failing: FailingCase) -> None:
        # In a longer program, the inputs' dtypes need not be those of the op at fault.
        dtype = failing.case.subject.dtypes[0] if len(failing.traits) == 1 and failing.case.subject.dtypes else ""
        self._hits[Hit(finding, failing.case.opset, dtype)] += 1
