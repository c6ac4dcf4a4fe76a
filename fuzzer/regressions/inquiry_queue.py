"""Puts each failure of a campaign to the baseline while the campaign goes on, in threads and workers of its own."""

import itertools
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from corpus.paths import without_paths
from fuzzer.regressions.baseline import Baseline, There
from fuzzer.regressions.inquiry import Inquiry, NoAnswer, Regression, Suspect
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import Toolchain
from generators.program.program import family
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError
from oracles.results.failures import Symptom, Verdict

_POLL_SECONDS = 0.1
_MOST_CONVICTIONS = 8  # the gate has failed by then, and each takes many seconds


@dataclass
class Tally:
    """Of failing cases."""

    seen: int = 0
    in_the_baseline: int = 0
    only_here: int = 0
    unanswered: int = 0  # the baseline could not run them, or they did not fail again
    doubts: list[str] = field(default_factory=list)  # for each of those, why

    @property
    def unasked(self) -> int:
        return self.seen - self.in_the_baseline - self.only_here - self.unanswered

    @property
    def words(self) -> str:
        counts = {
            "failing there too": self.in_the_baseline,
            "only here": self.only_here,
            "with no answer": self.unanswered,
            "not asked for want of time": self.unasked,
        }
        return ", ".join(f"{number:,} {what}" for what, number in counts.items() if number) or "none"


class InquiryQueue:
    def __init__(self, baseline: Baseline, pool: Pool, toolchain: Toolchain) -> None:
        """`pool` has a worker here for each of the baseline's."""
        self.tally = Tally()
        self._baseline, self._toolchain = baseline, toolchain
        self._waiting: queue.PriorityQueue[tuple[tuple[int, ...], FailingCase]] = queue.PriorityQueue()
        self._news: queue.SimpleQueue[Regression | InternalError] = queue.SimpleQueue()
        self._kinds: Counter[Hashable] = Counter()
        self._arrivals = itertools.count()
        self._convicted: list[tuple[tuple[str, ...], frozenset[str]]] = []  # each failure's identity and ops
        self._once_refused: set[Hashable] = set()
        self._lock, self._no_more, self._give_up = threading.Lock(), threading.Event(), threading.Event()
        self._tasks: list[Future[None]] = [pool.submit(slot, self._serve, slot) for slot in range(pool.size)]

    def __enter__(self) -> "InquiryQueue":
        return self

    def __exit__(self, *_: object) -> None:
        self._give_up.set()

    def offer(self, failing: FailingCase) -> None:
        """Each kind of failure has a turn before any has many. A hang takes long, here and there."""
        failure, kind = failing.failure, (*_kind_of(failing), bool(failing.failure.run))
        self._kinds[kind] += 1
        self.tally.seen += 1
        rank = failure.symptom == Symptom.TIMEOUT, self._kinds[kind].bit_length(), failure.verdict != Verdict.BUG
        self._waiting.put(((*rank, len(failing.case.subject.ops), next(self._arrivals)), failing))

    def news(self) -> Iterator[Regression | InternalError]:
        """Raises what has ended a thread."""
        while not self._news.empty():
            yield self._news.get()
        for task in self._tasks:
            if task.done():
                task.result()

    def finish(self, seconds: float | None, tick: Callable[[], None]) -> None:
        """After so many seconds, no further case is taken up. Nor is one, given a limit, once the gate has failed."""
        self._no_more.set()
        started = time.monotonic()
        while wait(self._tasks, _POLL_SECONDS).not_done:
            if seconds is not None and (self._convicted or time.monotonic() - started > seconds):
                self._give_up.set()
            tick()
        tick()

    def _serve(self, worker: WorkerClient, slot: int) -> None:
        inquiry = Inquiry(worker, self._baseline, slot, self._toolchain)
        while not self._give_up.is_set() and not (self._no_more.is_set() and self._waiting.empty()):
            try:
                _, failing = self._waiting.get(timeout=_POLL_SECONDS)
                self._count(self._settle(inquiry, failing))
            except queue.Empty:
                pass
            except InternalError as error:
                self._news.put(error)

    def _settle(self, inquiry: Inquiry, failing: FailingCase) -> There:
        suspect = inquiry.suspect(failing)
        if suspect is None:
            return There.FAILS
        if suspect.there != There.UNKNOWN and self._needs_no_trial(suspect):
            return suspect.there
        verdict = inquiry.convict(suspect)
        if verdict is None:
            return There.FAILS
        if isinstance(verdict, NoAnswer):
            about = f"{', '.join(failing.case.subject.ops)} ({failing.failure.symptom})"
            self.tally.doubts.append(without_paths(f"{about}: {verdict.reason}"))
            return There.UNKNOWN
        if verdict.before == There.PASSES:  # another may be accepted as known, and must then hide nothing
            with self._lock:
                self._convicted.append(_kind_of(FailingCase(verdict.specimen.case, verdict.specimen.failure, {})))
        else:
            self._once_refused.add(_kind_of(suspect.failing))
        self._news.put(verdict)
        return verdict.before

    def _needs_no_trial(self, suspect: Suspect) -> bool:
        identity, ops = _kind_of(suspect.failing)
        if suspect.there == There.REFUSED and (identity, ops) in self._once_refused:
            return True
        with self._lock:
            is_explained = any(identity == other and its_ops <= ops for other, its_ops in self._convicted)
            return is_explained or len(self._convicted) >= _MOST_CONVICTIONS

    def _count(self, there: There) -> None:
        with self._lock:
            if there == There.FAILS:
                self.tally.in_the_baseline += 1
            elif there == There.UNKNOWN:
                self.tally.unanswered += 1
            else:
                self.tally.only_here += 1


def _kind_of(failing: FailingCase) -> tuple[tuple[str, ...], frozenset[str]]:
    return failing.failure.identity, frozenset(map(family, failing.case.subject.ops))
