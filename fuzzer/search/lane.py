"""A lane: a campaign's work for one exporter and some backends."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass, field

from corpus.findings import Cell, Impact, Outcome
from fuzzer.search.fresh_graphs import FreshGraphs
from fuzzer.search.fresh_programs import FreshPrograms
from fuzzer.search.options import ProgramSource
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Observation, Proposal, Source
from fuzzer.search.transform_turns import TransformTurns
from fuzzer.search.triage_queue import TriageQueue, Urgency
from fuzzer.triage.failing_case import FailingCase

_WORTH = {Impact.HIGH: 1.0, Impact.MEDIUM: 0.1, Impact.LOW: 0.01}
_GOOD_YIELD = 0.1  # in worth a second, at which a lane's share doubles
_MOST_BOOST = 3.0
_YIELD_SECONDS = 120.0  # of the lane's own time, over which its findings fade
_LARGEST_AIMED_JOB = 8  # one op may be far slower than most, and then each of its programs is


@dataclass(eq=False)
class Lane:
    """An exporter with the fast backends, or with one slow one, which then sets the pace for itself alone.

    Converted models have a lane of their own too, since many are refused.
    """

    exporter: str  # empty where graphs are drawn in ONNX
    backends: tuple[str, ...]
    opsets: Mapping[int, float]  # each with its weight
    fresh: FreshPrograms | FreshGraphs
    pace: Pace
    rng: random.Random
    share: float = 1.0
    converts: bool = False
    is_fast: bool = True
    on_gpu: bool = False
    is_aimed: bool = False  # at a few ops, whose ordinary calls must all be tried in little time
    queue: TriageQueue = field(default_factory=TriageQueue)
    transforms: TransformTurns | None = None  # if it searches for their bugs, and for no others
    sources: list[Source] = field(default_factory=list)
    search_seconds: float = 0.0
    _recent_worth: float = 0.0

    @property
    def origin(self) -> str:
        """Of its models."""
        return self.exporter or ProgramSource.ONNX

    @property
    def name(self) -> str:
        """Under which the corpus keeps what it has tried."""
        steps = (" converted" if self.converts else "") + (" transformed" if self.transforms else "")
        return f"{self.origin}{steps} {'+'.join(self.backends)}"

    def takes(self, failing: FailingCase) -> bool:
        case = failing.case
        has_its_steps = bool(case.steps) and self.transforms.has(case.steps) if self.transforms else not case.steps
        return self.exporter == case.exporter and set(failing.failure.backends) <= set(self.backends) and has_its_steps

    def job_size(self, seconds: float) -> int:
        size = max(2, round(seconds / self.pace.seconds_per_case))
        return min(size, _LARGEST_AIMED_JOB) if self.is_aimed else size

    @property
    def triage_seconds(self) -> float:
        return sum(self.queue.seconds.values())

    @property
    def seconds(self) -> float:
        return self.search_seconds + self.triage_seconds

    @property
    def boost(self) -> float:
        """A lane that finds what matters is worked first. As it dries up, the others get back the time that it took."""
        recent_seconds = _YIELD_SECONDS * (1 - math.exp(-self.seconds / _YIELD_SECONDS))  # faded as its findings are
        return min(1 + self._recent_worth / (1 + recent_seconds) / _GOOD_YIELD, _MOST_BOOST)

    @property
    def lead(self) -> float:
        """How far it is ahead of its share. A first finding that is quickly had does not wait for that."""
        is_first = len(self.queue) and not self.triage_seconds and not self.pace.is_costly
        return -1.0 if is_first else self.seconds / (self.share * self.boost)

    def plan(self, count: int) -> tuple[int, list[Proposal]]:
        """A job for one opset: up to so many proposals from each source."""
        (opset,) = self.rng.choices(list(self.opsets), list(self.opsets.values()))
        return opset, [proposal for source in self.sources for proposal in source.propose(count, opset)]

    def observe(self, observation: Observation) -> None:
        for source in self.sources:
            source.observe(observation)

    def cell(self, opset: int, op: str, dtype: str) -> Cell:
        return Cell(self.exporter, "+".join(self.backends), opset, op, dtype)

    def reward(self, found: Impact) -> None:
        self._recent_worth += _WORTH[found]

    def charge(self, seconds: float, triaged: Urgency | None = None) -> None:
        self._recent_worth *= math.exp(-seconds / _YIELD_SECONDS)
        if triaged is None:
            self.search_seconds += seconds
        else:
            self.queue.seconds[triaged] += seconds

    def due_for_triage(self, searching: bool) -> Urgency | None:
        return self.queue.due(self.seconds if searching else None)

    def remember(self, tallies: Mapping[tuple[Cell, Outcome], int], own_opsets: tuple[int, ...]) -> None:
        """Learn from earlier campaigns. `own_opsets` are those that the exporter targets."""
        assert isinstance(self.fresh, FreshPrograms), "only torch ops are tallied"
        for (cell, outcome), count in tallies.items():
            is_converted = cell.opset not in own_opsets
            if cell == self.cell(cell.opset, cell.op, cell.dtype) and is_converted == self.converts:
                self.fresh.rates.learn(cell.op, cell.dtype, cell.opset, outcome, count)
