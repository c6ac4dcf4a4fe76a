"""What a corpus holds. Plain data that imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from generators.program.traits import AnyTrait, TraitsByOp
from oracles.cases import Case
from oracles.results.blame import EXPORTER, MODEL, UNDETERMINED, Blame
from oracles.results.failures import Failure, Symptom, Verdict

Versions = Mapping[str, str]


class Status(StrEnum):
    PENDING = "pending"
    OPEN = "open"
    FIXED = "fixed"
    REGRESSED = "regressed"
    FILED = "filed"
    IGNORED = "ignored"
    DUPLICATE = "duplicate"

    @property
    def is_live(self) -> bool:
        """Whether a bug in this state is still there and still counts."""
        return self in (Status.OPEN, Status.REGRESSED, Status.FILED)


class Impact(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class Mechanism(StrEnum):
    """A mistake that an exporter makes in the same way in op after op. The values are stored keys."""

    ALIAS = "alias"  # such as `divide`, where `div` is right
    FLOAT32_CONSTANT = "float32 constant"
    NO_CAST_TO_FLOAT = "no cast to float"
    NO_WIDENING = "no widening"  # of small integers


@dataclass(frozen=True)
class Specimen:
    """A failing case, with what the experiments on it showed."""

    case: Case
    failure: Failure
    blame: Blame
    traits: TraitsByOp = field(default_factory=dict)
    stand_ins: tuple[int, ...] = ()  # calls whose op does not matter: other ops fail alike in their place
    core: str = ""  # the ATen op that does all the work of the last call that matters, if one does
    rate: float = 1.0  # the share of runs in which it shows
    ordinary: "Specimen | None" = None  # the case of the same cause that is most like a real model's, if not this one
    spares_the_default_opset: bool = False  # whether it was tried there, and does not fail alike
    mechanism: Mechanism | None = None  # if an experiment has shown one
    is_confirmed: bool = True  # in a fresh process, which one more case of a known finding is not worth
    passing_shape: tuple[int, ...] | None = None  # of its first tensor, at which the same code passes

    @property
    def ops(self) -> tuple[str, ...]:
        return self.case.subject.ops

    @property
    def dtypes(self) -> tuple[str, ...]:
        return self.case.subject.dtypes

    @property
    def is_a_transforms(self) -> bool:
        """Whether the blame is on one of the transforms that the user asked for."""
        blame = self.blame
        is_elsewhere = blame.project in (EXPORTER, MODEL, UNDETERMINED) or blame.is_on(self.failure.backend)
        return bool(self.case.steps) and not is_elsewhere


OpTrait = tuple[str, AnyTrait]  # an op family, and a trait of its calls


@dataclass(frozen=True)
class Outline:
    """What can be said of a failure with a reduced graph, short of shrinking it and asking whose fault it is."""

    facts: tuple[str, ...]  # what went wrong, and under which circumstances
    ops: tuple[str, ...]  # one for each call that is left
    opset: int
    traits: frozenset[OpTrait]

    @property
    def key(self) -> tuple[tuple[str, ...], ...]:
        """A trigger is good for one key only."""
        return self.facts, self.ops


@dataclass(frozen=True)
class Trigger:
    """A failure that was triaged in full, by which those like it are taken for the same finding's."""

    seen: Outline
    needs: frozenset[OpTrait]  # those of its traits that shrinking could not do without


@dataclass(frozen=True)
class Bisection:
    """Since which release of a package a finding's script fails."""

    package: str
    last_good: str | None  # None if the oldest release that runs has it too
    first_bad: str
    skipped: tuple[str, ...] = ()  # the releases between the two, none of which could run it

    @property
    def words(self) -> str:
        if self.last_good is None:
            return f"already in {self.package} {self.first_bad}, the oldest release that runs it"
        return f"a regression since {self.package} {self.first_bad}{' or earlier' if self.skipped else ''}"


@dataclass(frozen=True)
class Finding:
    """One row of the list."""

    id: str
    title: str
    verdict: Verdict
    symptom: Symptom
    blame: str
    exporter: str | None
    backend: str | None
    opsets: tuple[int, ...]
    dtypes: tuple[str, ...]
    ops: tuple[str, ...]
    nodes: int
    hits: int
    status: Status
    group: str  # an id that it shares with related findings
    pattern: str  # the title of that group, under its released name
    depth: str | None
    rate: float
    plugins: tuple[str, ...]
    found: str  # when, in ISO 8601
    note: str
    url: str
    bisections: tuple[Bisection, ...] = ()
    # The rest is worked out from its specimen on reading, so that it improves for old findings too.
    cause: str = ""  # an id that it shares with the findings that one change would fix
    tracker: str | None = None  # as owner/repo
    stage: str | None = None
    transform: str | None = None  # the one that is to blame
    impact: Impact = Impact.LOW
    impact_reasons: tuple[str, ...] = ()
    impact_points: int = 0  # which order the findings of one impact

    @property
    def regression(self) -> Bisection | None:
        return next((one for one in self.bisections if one.last_good), None)


class Instead(StrEnum):
    """What becomes of a finding's case where it does not fail alike."""

    PASSES = "passes"
    REFUSED = "refused"
    FAILS_OTHERWISE = "fails_otherwise"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Extent:
    """Where else a finding's case fails alike (True) or does not (False)."""

    opsets: Mapping[int, bool]
    dtypes: Mapping[str, bool]
    exporters: Mapping[str, bool]
    instead: Mapping[str, Instead] = field(default_factory=dict)  # for each False, by the text of its key


class Hit(NamedTuple):
    finding: str
    opset: int
    dtype: str


class Cell(NamedTuple):
    """One place on the map of single ops."""

    exporter: str
    backends: str  # joined by "+"
    opset: int
    op: str
    dtype: str


class Outcome(StrEnum):
    PASSED = "passed"
    BUG = "bug"
    GAP = "gap"
    UNCHECKED = "unchecked"  # nothing was wrong, and something could not be compared
    BARREN = "barren"  # PyTorch accepted no call

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.BUG, Outcome.GAP)
