"""The failures that wait in a lane, by their likely impact, and how much of its time each sort may take."""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from corpus import impact
from corpus.corners import Corner, likely_corners, suspected_corners
from corpus.findings import Impact
from fuzzer.triage.failing_case import FailingCase, unexamined
from oracles.results.failures import Symptom

_SEVERITY = {symptom: rank for rank, symptom in enumerate(Symptom)}
_IMPACTS = (Impact.HIGH, Impact.MEDIUM, Impact.LOW)


class Urgency(IntEnum):
    SAMPLE = 0  # if some kinds of these waited until the time ran out, `hidden` would be skewed
    EVERYDAY = 1
    IN_A_CORNER = 2
    SLOW = 3  # one shrink of these takes as long as twenty others
    FORBIDDEN_DTYPE = 4  # there are hundreds
    ELSEWHERE = 5  # a slow backend's lane is there for that backend


# Of a lane's time. What waits for nothing more urgent has a share of its own, so that it never waits for ever.
_SHARES = {
    Urgency.SAMPLE: 0.75,
    Urgency.EVERYDAY: 0.75,
    Urgency.IN_A_CORNER: 0.3,
    Urgency.SLOW: 0.15,
    Urgency.FORBIDDEN_DTYPE: 0.05,
    Urgency.ELSEWHERE: 0.15,
}
_SHARE_OF_ALL = 0.8
_LONG = 8  # calls. With dynamic axes, each of their many candidates needs a real capture


@dataclass(frozen=True, eq=False)
class QueueEntry:
    failing: FailingCase
    pending: str = ""  # its id in the corpus
    is_inherited: bool = False  # whether an earlier campaign left it there
    met_while_shrinking: bool = False  # whether it was met while shrinking another
    leads_its_case: bool = False  # whether it is the first bug of a case that this campaign judged
    is_slow: bool = False  # whether its case took far longer than the lane's others
    sampled_from: str = ""  # the finding that it was recognised as, if it is to be triaged in full all the same


class TriageQueue:
    def __init__(self, own_backends: tuple[str, ...] = (), takes_all: bool = False) -> None:
        """`takes_all` is for a campaign that has nothing better to do than what is of low impact."""
        self.seconds = dict.fromkeys(Urgency, 0.0)
        self._own_backends, self._takes_all = own_backends, takes_all
        self._heaps: dict[Urgency, list[tuple[tuple[int, ...], QueueEntry]]] = {urgency: [] for urgency in Urgency}
        self._kinds: Counter[int] = Counter()  # of all that was ever queued
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return sum(map(len, self._heaps.values()))

    @property
    def waiting(self) -> list[QueueEntry]:
        return [entry for heap in self._heaps.values() for _, entry in heap]

    def push(self, entry: QueueEntry) -> None:
        urgency = self._urgency(entry)
        rank = () if urgency == Urgency.SAMPLE else self._rank(entry.failing, urgency)
        heapq.heappush(self._heaps[urgency], ((*rank, next(self._arrivals)), entry))

    def due(self, lanes_seconds: float | None) -> Urgency | None:
        """What is to be triaged now, if anything. Without the lane's time, no search is left to save it for."""
        waiting = [urgency for urgency, heap in self._heaps.items() if heap]
        if lanes_seconds is None:
            return min(waiting, default=None)
        if sum(self.seconds.values()) > _SHARE_OF_ALL * lanes_seconds:
            return None
        return min((one for one in waiting if self.seconds[one] <= self._share(one) * lanes_seconds), default=None)

    def pop(self, urgency: Urgency) -> QueueEntry:
        return heapq.heappop(self._heaps[urgency])[1]

    def _share(self, urgency: Urgency) -> float:
        return _SHARE_OF_ALL if self._takes_all and urgency != Urgency.ELSEWHERE else _SHARES[urgency]

    def _urgency(self, entry: QueueEntry) -> Urgency:
        if entry.sampled_from:
            return Urgency.SAMPLE
        if self._own_backends and entry.failing.failure.backend not in self._own_backends:
            return Urgency.ELSEWHERE
        specimen = unexamined(entry.failing)
        corners = [*likely_corners(specimen), *suspected_corners(specimen)]
        if Corner.FORBIDDEN_DTYPE in corners:
            return Urgency.FORBIDDEN_DTYPE
        program = entry.failing.case.program
        if (entry.is_slow and len(program.calls) > 1) or (program.is_dynamic and len(program.calls) > _LONG):
            return Urgency.SLOW
        return Urgency.IN_A_CORNER if corners else Urgency.EVERYDAY

    def _rank(self, failing: FailingCase, urgency: Urgency) -> tuple[int, ...]:
        """Each kind of failure has a turn before any has many, as most that look alike are one bug.

        Then the gravest; and of those the shortest, which are the cheapest and explain the long ones.
        """
        kind = hash((failing.failure.identity, _likely_place(failing), urgency))
        self._kinds[kind] += 1
        return (
            self._kinds[kind].bit_length(),
            _IMPACTS.index(impact.rate(unexamined(failing), is_minimal=False).impact),
            _SEVERITY[failing.failure.symptom],
            len(failing.case.subject.ops),
        )


def _likely_place(failing: FailingCase) -> tuple[str, ...]:
    """A word such as "mean" or "reflect" picks another translation. A transform errs alike on many torch ops."""
    program, transforms = failing.case.subject.program, tuple(step.transform for step in failing.case.steps)
    if transforms and failing.failure.mismatch is None:
        return transforms
    words = (atom for call in (program.calls if program else ()) for atom in call.atoms() if isinstance(atom, str))
    return (*transforms, *failing.case.subject.ops, *words)
