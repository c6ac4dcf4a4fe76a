"""Where a campaign's programs come from, and what it tells their sources."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from corpus.findings import Outcome, Specimen
from fuzzer.search.sweep import Sweep
from generators.grow.recipe import Recipe
from generators.program.program import Program
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker

if TYPE_CHECKING:
    from fuzzer.search import drawing
else:
    drawing = in_worker("fuzzer.search.drawing")


class Proposal(Protocol):
    """A program that is worth a try, or the way to get one."""

    @property
    def lone_op(self) -> tuple[str, str] | None:
        """The op and the dtype, if it is about one op or pattern alone."""

    def draw(self, worker: WorkerClient) -> Program | None:
        """None if PyTorch accepts none."""


@dataclass(frozen=True)
class ToDraw:
    recipe: Recipe
    seed: int
    sweep: Sweep = field(default_factory=Sweep)  # of its op, so far
    drafts: int = 1  # to choose from

    @property
    def lone_op(self) -> tuple[str, str] | None:
        return (self.recipe.required[0], self.recipe.first_dtype) if self.recipe.nodes == 1 else None

    def draw(self, worker: WorkerClient) -> Program | None:
        """Eager PyTorch is not under test, so its death is no finding."""
        return worker.attempt(drawing.draw, self.recipe, self.seed, self.sweep, self.drafts)


@dataclass(frozen=True)
class Given:
    program: Program
    lone_op = None

    def draw(self, worker: WorkerClient) -> Program | None:
        return self.program


@dataclass(frozen=True)
class Tried:
    """What came of one proposal, whichever source of the lane it was from."""

    proposal: Proposal
    opset: int
    outcome: Outcome
    calls: tuple[tuple[str, str], ...] = ()  # each op of the program, with its first operand's dtype
    program: Program | None = None
    is_blocked: bool = False  # whether it failed on its example already
    reached: frozenset[str] = frozenset()
    seconds: float = 0.0  # none if the campaign must not depend on a clock

    @property
    def settled(self) -> tuple[tuple[str, str], ...]:
        """The ops and dtypes for which the outcome holds. Of a longer program that fails, nobody knows which."""
        if self.proposal.lone_op:
            return (self.proposal.lone_op,)
        return self.calls if self.outcome == Outcome.PASSED else ()


# A specimen is a new finding, of any lane.
Observation = Tried | Specimen


class Source(Protocol):
    def propose(self, count: int, opset: int) -> Sequence[Proposal]:
        """At most so many. It may have none for now."""

    def observe(self, observation: Observation) -> None: ...


class Mixture:
    """Takes a share of its proposals from a second source, as far as that has any."""

    def __init__(self, usual: Source, other: Source, share: float, rng: random.Random) -> None:
        self._usual, self._other, self._share, self._rng = usual, other, share, rng

    def propose(self, count: int, opset: int) -> list[Proposal]:
        others = self._other.propose(sum(self._rng.random() < self._share for _ in range(count)), opset)
        return [*self._usual.propose(count - len(others), opset), *others]

    def observe(self, observation: Observation) -> None:
        self._usual.observe(observation)
        self._other.observe(observation)
