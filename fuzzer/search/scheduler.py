"""Shares a campaign's time between exporters and backends, and within each between search and triage."""

import heapq
import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from corpus import impact
from corpus.corners import dtypes_of, likely_corners
from corpus.findings import Cell, Impact, Outcome
from fuzzer.search.failure_rates import FailureRates
from fuzzer.search.fresh_programs import FreshPrograms, Space
from fuzzer.search.novelty import Novelty
from fuzzer.search.sources import Observation, Proposal, Source
from fuzzer.triage.failing_case import FailingCase, unexamined
from fuzzer.workers.toolchain import Toolchain, named, uses_gpu
from oracles.results.failures import Failure, Symptom
from oracles.results.installed import BackendInfo, ExporterInfo

_FAST_MILLISECONDS = 10.0
# Shares of the time, beside the 1 that another exporter gets with the fast backends.
_DEFAULT_EXPORTER_SHARE = 2.5  # it is the slower one, and the one that is maintained
_SLOW_BACKEND_SHARE = 0.5
_CONVERSION_SHARE = 0.15
# A lane's share doubles at this many new bugs a second, and grows with the square up to a limit.
_GOOD_YIELD = 0.18
_MOST_BOOST = 10.0
_YIELD_SECONDS = 60.0  # of the lane's own time, over which its bugs fade
_WORTH = {Impact.HIGH: 4.0, Impact.MEDIUM: 1.5, Impact.LOW: 0.5}  # as so many bugs
_TRIAGE_SHARE = 0.75
_TRIAGE_SHARE_OF_THE_MINOR = 0.25
_TRIAGE_SHARE_OF_OTHER_BACKENDS = 0.15
_BATCH_SECONDS = 0.3
_LARGEST_AIMED_BATCH = 8  # one op may be far slower than most, and then each of its programs is
_COSTLY_SECONDS = 0.02
_VARIANTS = 3
_RARE_DTYPES = frozenset(["float64", "bfloat16", "int16"])  # quantized models have the 8-bit ones
_SEVERITY = {symptom: rank for rank, symptom in enumerate(Symptom)}


@dataclass(frozen=True, eq=False)
class QueueEntry:
    failing: FailingCase
    pending: str = ""  # its id in the corpus
    is_inherited: bool = False  # whether an earlier campaign left it there
    met_while_shrinking: bool = False  # whether it was met while shrinking another
    leads_its_case: bool = False  # whether it is the first bug of a case that this campaign judged
    sampled_from: str = ""  # the finding that it was recognised as, if it is to be triaged in full all the same


@dataclass(eq=False)
class Lane:
    """An exporter with the fast backends, or with one slow one, which then sets the pace for itself alone.

    Converted models have a lane of their own too: they cannot be exported in batches, and many are refused.
    """

    exporter: str
    backends: tuple[str, ...]
    opsets: Sequence[int]
    targeted: Sequence[int]  # the exporter's own opsets
    sources: list[Source]
    rates: FailureRates  # what its sources know of each op
    rng: random.Random
    seconds_per_case: float  # a rough guess
    export_batch: int
    share: float
    is_fast: bool
    on_gpu: bool
    is_aimed: bool = False  # at a few ops, whose ordinary calls must all be tried in little time
    search_seconds: float = 0.0
    triage_seconds: float = 0.0
    recent_bugs: float = 0.0
    novelty: Novelty = field(default_factory=Novelty)
    _queue: list[tuple[tuple[float, ...], QueueEntry]] = field(default_factory=list)
    _kinds: Counter[object] = field(default_factory=Counter)  # of all that was ever queued
    _arrivals: Iterator[int] = field(default_factory=itertools.count)

    @property
    def batch_size(self) -> int:
        size = max(2, self.export_batch, round(_BATCH_SECONDS / self.seconds_per_case))
        return min(size, _LARGEST_AIMED_BATCH) if self.is_aimed else size

    @property
    def is_costly(self) -> bool:
        return self.seconds_per_case > _COSTLY_SECONDS

    @property
    def variants(self) -> int:
        """Where judging costs far more than drawing, it pays to draw several programs and keep the newest."""
        return _VARIANTS if self.is_costly else 1

    @property
    def seconds(self) -> float:
        return self.search_seconds + self.triage_seconds

    @property
    def boost(self) -> float:
        """A rich lane is worked first. As it dries up, the others get back the time that it took."""
        # Its seconds, faded as its bugs are.
        recent_seconds = _YIELD_SECONDS * (1 - math.exp(-self.seconds / _YIELD_SECONDS))
        bugs_per_second = self.recent_bugs / (1 + recent_seconds)
        return min(1 + (bugs_per_second / _GOOD_YIELD) ** 2, _MOST_BOOST)

    @property
    def lead(self) -> float:
        """How far it is ahead of its share. A first finding that is quickly had does not wait for that."""
        is_first = self.backlog and not self.triage_seconds and not self.is_costly
        return -1.0 if is_first else self.seconds / (self.share * self.boost)

    @property
    def converts(self) -> bool:
        return self.opsets[0] not in self.targeted

    @property
    def exports_together(self) -> bool:
        return self.export_batch > 1

    @property
    def waiting(self) -> list[QueueEntry]:
        return [entry for _, entry in self._queue]

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def plan(self, count: int) -> tuple[int, list[Proposal]]:
        """A batch for one opset: up to so many proposals from each source."""
        # Later opsets translate more ops, so fewer programs are lost to refusals.
        (opset,) = self.rng.choices(self.opsets, [min(max(opset - 6, 1), 4) for opset in self.opsets])
        return opset, [proposal for source in self.sources for proposal in source.propose(count, opset)]

    def observe(self, observation: Observation) -> None:
        for source in self.sources:
            source.observe(observation)

    def cell(self, opset: int, op: str, dtype: str) -> Cell:
        return Cell(self.exporter, "+".join(self.backends), opset, op, dtype)

    def remember(self, tallies: Mapping[tuple[Cell, Outcome], int]) -> None:
        """Learn from earlier campaigns."""
        for (cell, outcome), count in tallies.items():
            is_converted = cell.opset not in self.targeted
            if cell == self.cell(cell.opset, cell.op, cell.dtype) and is_converted == self.converts:
                self.rates.learn(cell.op, cell.dtype, cell.opset, outcome, count)

    def reward(self, found: Impact) -> None:
        self.recent_bugs += _WORTH[found]

    def charge(self, seconds: float, for_triage: bool) -> None:
        self.recent_bugs *= math.exp(-seconds / _YIELD_SECONDS)
        if for_triage:
            self.triage_seconds += seconds
        else:
            self.search_seconds += seconds

    def is_due_for_triage(self, searching: bool) -> bool:
        if not self._queue:
            return False
        return not searching or self.triage_seconds <= self._triage_share(self._queue[0][1]) * self.seconds

    def _triage_share(self, entry: QueueEntry) -> float:
        if entry.sampled_from:
            return _TRIAGE_SHARE
        if self._belongs_elsewhere(entry.failing.failure):
            return _TRIAGE_SHARE_OF_OTHER_BACKENDS
        if (self.is_costly or self.is_aimed) and self._is_minor(entry.failing):
            return _TRIAGE_SHARE_OF_THE_MINOR
        return _TRIAGE_SHARE

    def _is_minor(self, failing: FailingCase) -> bool:
        """There are hundreds of these, and they must not crowd out the search for what users meet every day.

        An aimed search soon tries the same call at an everyday dtype. A broad one may never come back to it.
        """
        program = failing.case.subject.program
        if self.is_aimed and program and dtypes_of(program) & _RARE_DTYPES:
            return True
        return bool(likely_corners(unexamined(failing)))

    def push(self, entry: QueueEntry) -> None:
        """The gravest first; and of those the shortest, which are the cheapest and explain the long ones.

        Each kind of failure has a turn before any has many, as most that look alike are one bug.

        Samples go before all, as they come: if some kinds waited until the time ran out, `hidden` would be skewed.
        """
        if entry.sampled_from:
            heapq.heappush(self._queue, ((-1, next(self._arrivals)), entry))
            return
        failure, size = entry.failing.failure, len(entry.failing.case.subject.ops)
        is_minor = self._is_minor(entry.failing)
        kind = failure.identity, _ops_and_modes(entry.failing), is_minor
        self._kinds[kind] += 1
        rank = (
            self._belongs_elsewhere(failure),
            is_minor,
            self._kinds[kind].bit_length(),
            -_WORTH[impact.rate(unexamined(entry.failing), is_minimal=False).impact],
            _SEVERITY[failure.symptom],
            size,
            next(self._arrivals),
        )
        heapq.heappush(self._queue, (rank, entry))

    def _belongs_elsewhere(self, failure: Failure) -> bool:
        """A slow backend's lane is there for that backend. The rest lands in it only if there is no fast lane."""
        return not self.is_fast and failure.backend not in self.backends

    def pop(self) -> QueueEntry:
        return heapq.heappop(self._queue)[1]


class Scheduler:
    def __init__(self, toolchain: Toolchain, opsets: Mapping[str, Sequence[int]], space: Space, seed: int) -> None:
        fast = [backend for backend in toolchain.backends if backend.cost <= _FAST_MILLISECONDS]
        slow = [[backend] for backend in toolchain.backends if backend not in fast]
        groups = [fast, *slow] if fast else slow
        self.lanes: list[Lane] = []
        for group, exporter in itertools.product(groups, named(toolchain.inventory.exporters, opsets, "exporter")):
            targeted = [opset for opset in opsets[exporter.name] if opset in exporter.opsets]
            converted = [opset for opset in opsets[exporter.name] if opset not in targeted]
            for some in filter(None, (targeted, converted if group is groups[0] or not targeted else ())):
                self.lanes.append(_lane(exporter, group, some, space, seed))

    def next_lane(self, may_use_a_gpu: bool, searching: bool) -> Lane | None:
        """The one that is furthest behind its share, of those with work for this worker."""
        open_lanes = [
            lane
            for lane in self.lanes
            if (may_use_a_gpu or not lane.on_gpu) and (searching or lane.is_due_for_triage(searching))
        ]
        return min(open_lanes, key=lambda lane: lane.lead, default=None)

    def lane_for(self, failing: FailingCase) -> Lane | None:
        able = [
            lane
            for lane in self.lanes
            if lane.exporter == failing.case.exporter and set(failing.failure.backends) <= set(lane.backends)
        ]
        return max(able, key=lambda lane: failing.case.opset in lane.opsets, default=None)


def _ops_and_modes(failing: FailingCase) -> tuple[str, ...]:
    """A word such as "mean" or "reflect" picks another translation."""
    program = failing.case.subject.program
    words = (atom for call in (program.calls if program else ()) for atom in call.atoms() if isinstance(atom, str))
    return (*failing.case.subject.ops, *words)


def _lane(exporter: ExporterInfo, backends: list[BackendInfo], opsets: Sequence[int], space: Space, seed: int) -> Lane:
    is_fast = backends[0].cost <= _FAST_MILLISECONDS
    cheap_reruns = is_fast or backends[0].reruns_are_cheap
    if is_fast:
        share = _DEFAULT_EXPORTER_SHARE if exporter.is_torchs_default else 1.0
    else:  # it sees more models for its time from the cheaper exporter
        share = _SLOW_BACKEND_SHARE / (1 + exporter.cost / backends[0].cost) ** 0.5
    converts = opsets[0] not in exporter.opsets
    seconds_per_case = (exporter.cost + sum(backend.cost for backend in backends)) / 1000
    rng = random.Random(f"{seed} {exporter.name} {backends[0].name} {converts}")
    fresh = FreshPrograms(space, rng, cheap_reruns, seconds_per_case <= _COSTLY_SECONDS)
    return Lane(
        exporter=exporter.name,
        backends=tuple(backend.name for backend in backends),
        opsets=opsets,
        targeted=exporter.opsets,
        sources=[fresh],
        rates=fresh.rates,
        rng=rng,
        seconds_per_case=seconds_per_case,
        export_batch=1 if converts else exporter.batch_size,
        share=_CONVERSION_SHARE if converts else share,
        is_fast=is_fast,
        on_gpu=any(map(uses_gpu, backends)),
        is_aimed=space.is_aimed and "float32" in space.dtypes,
    )
