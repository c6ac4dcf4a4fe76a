"""What a campaign tells its listener. It never prints."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from corpus.findings import Finding
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.toolchain import Toolchain


@dataclass
class Effort:
    cases: int = 0
    nodes: int = 0
    seconds: float = 0.0  # of all workers together, triage included


@dataclass
class Progress:
    """The campaign so far, and at the end its summary."""

    seed: int
    seconds: float = 0.0
    cases: int = 0  # distinct programs judged
    nodes: int = 0  # their ops
    by_exporter: dict[str, Effort] = field(default_factory=lambda: defaultdict(Effort))
    gaps: int = 0  # cases that were refused
    unchecked_cases: int = 0  # cases in which something else could not be compared
    known_failures: int = 0  # cases that ended in a known bug or a gap
    unconfirmed: int = 0  # failures that did not show again in a fresh process, through the plain API
    known_sampled: int = 0  # recognised failures that were triaged in full all the same
    known_different: int = 0  # those of them that did not end at the finding that they were recognised as
    passes_audited: int = 0  # passes without the real capture that were judged again with it
    passes_overturned: int = 0  # those of them that then failed
    pending: int = 0  # failures that wait for their triage; at the end, those of them that the corpus holds
    is_saved: bool = False  # whether the corpus took the last write
    internal_errors: int = 0
    side_deaths: int = 0  # workers that died while drawing or in an experiment
    new_ids: list[str] = field(default_factory=list)
    seen_ids: set[str] = field(default_factory=set)  # of every bug that showed, new or not
    lines_reached: set[str] = field(default_factory=set)  # of those that are watched
    depths: dict[str, str] = field(default_factory=dict)  # by backend

    @property
    def hidden(self) -> float | None:
        return self.known_different / self.known_sampled if self.known_sampled else None


@dataclass(frozen=True)
class Started:
    toolchain: Toolchain
    exporters: tuple[str, ...]  # with "onnx" for graphs that are drawn directly


@dataclass(frozen=True)
class Found:
    """A new bug, already safe in the corpus."""

    finding: Finding
    triage_seconds: float


@dataclass(frozen=True)
class FailureSeen:
    """A bug or a refusal, as the search has met it, whether it is known or not."""

    failing: FailingCase


@dataclass(frozen=True)
class InternalErrorSeen:
    """An error in this project's own code, or in a plugin's."""

    error: BaseException


Event = Progress | Started | Found | FailureSeen | InternalErrorSeen
Listener = Callable[[Event], None]
