"""Where a campaign's programs come from, and what it tells their sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from corpus.findings import Outcome, Specimen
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

    def programs(self, worker: WorkerClient, variants: int) -> list[Program]:
        """Up to so many to choose from. None, if PyTorch accepts none."""


@dataclass(frozen=True)
class ToDraw:
    recipe: Recipe
    seed: int

    @property
    def lone_op(self) -> tuple[str, str] | None:
        return (self.recipe.required[0], self.recipe.first_dtype) if self.recipe.nodes == 1 else None

    def programs(self, worker: WorkerClient, variants: int) -> list[Program]:
        return worker.attempt(drawing.draw, self.recipe, self.seed, variants) or []  # eager PyTorch is not under test


@dataclass(frozen=True)
class Given:
    program: Program
    lone_op = None

    def programs(self, worker: WorkerClient, variants: int) -> list[Program]:
        return [self.program]


@dataclass(frozen=True)
class Tried:
    """What came of one proposal, whichever source of the lane it was from."""

    proposal: Proposal
    opset: int
    outcome: Outcome
    calls: tuple[tuple[str, str], ...] = ()  # each op of the program, with its first operand's dtype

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
