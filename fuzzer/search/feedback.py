"""A source of programs: near misses of those that were the first to reach some place inside the libraries."""

import random
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from corpus.store.experience import Example
from fuzzer.search.fresh_programs import Space
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Given, Observation, Proposal, Tried
from generators.grow.recipe import Recipe
from generators.program.program import Program
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.reach import is_an_optimization

if TYPE_CHECKING:
    from fuzzer.search import drawing, drawing_graphs
else:
    drawing = in_worker("fuzzer.search.drawing")
    drawing_graphs = in_worker("fuzzer.search.drawing_graphs")

_EXAMPLES_OF_AN_OPTIMIZATION = 8  # each with other ops
_OPTIMIZATION_SHARE = 0.8  # of the near misses; the sweep sees to most branches
_DYNAMIC_SHARE = 0.1  # of the near misses of a static program
_TRIES = 4


@dataclass(frozen=True)
class ToVary:
    program: Program
    recipe: Recipe
    rng_seed: int
    opset: int
    lone_op = None

    def draw(self, worker: WorkerClient) -> Program | None:
        if self.program.is_a_graph:
            return worker.attempt(drawing_graphs.vary, self.program, self.recipe, self.opset, self.rng_seed)
        return worker.attempt(drawing.vary, self.program, self.recipe, self.rng_seed)


class Feedback:
    """Each place has its turn, however many programs reach it."""

    def __init__(self, space: Space, rng: random.Random, pace: Pace, hard_values: bool) -> None:
        self.unsaved: list[Example] = []
        self._space, self._rng, self._pace, self._hard_values = space, rng, pace, hard_values
        self._ops: dict[str, set[tuple[str, ...]]] = defaultdict(set)  # of the examples of each place
        self._by_optimization: dict[str, list[Program]] = defaultdict(list)
        self._of_branches: list[Program] = []
        self._to_try_again: list[Program] = []
        self._failures: dict[Program, int] = defaultdict(int)  # of its near misses

    def remember(self, current: Iterable[Example], outdated: Iterable[Example]) -> None:
        """What a program has reached in other versions of the libraries is found out anew."""
        for example in current:
            self._keep(example, may_vary=True)
        self._to_try_again += (example.program for example in outdated if self._space.admits(example.program))

    def propose(self, count: int, opset: int) -> list[Proposal]:
        proposals: list[Proposal] = []
        while len(proposals) < count and self._to_try_again:
            proposals.append(Given(self._to_try_again.pop()))
        while len(proposals) < count and (self._by_optimization or self._of_branches):
            proposals.append(self._near_miss(opset))
        return proposals

    def observe(self, observation: Observation) -> None:
        if not isinstance(observation, Tried) or observation.program is None:
            return
        if isinstance(observation.proposal, ToVary):
            self._failures[observation.proposal.program] += observation.outcome.is_failure
        ops = _ops_of(observation.program)
        if places := tuple(sorted(place for place in observation.reached if self._wants(place, ops))):
            example = Example(_at_each_size_once(observation.program), places)
            self.unsaved.append(example)
            self._keep(example, may_vary=not observation.is_blocked)

    def _wants(self, place: str, ops: tuple[str, ...]) -> bool:
        room = _EXAMPLES_OF_AN_OPTIMIZATION if is_an_optimization(place) else 1
        return len(self._ops[place]) < room and ops not in self._ops[place]

    def _keep(self, example: Example, may_vary: bool) -> None:
        program = example.program
        for place in example.places:
            self._ops[place].add(_ops_of(program))
        if not may_vary or program.has_bodies or not self._space.admits(program):
            return
        optimizations = list(filter(is_an_optimization, example.places))
        for place in optimizations:
            self._by_optimization[place].append(program)
        if not optimizations:
            self._of_branches.append(program)

    def _near_miss(self, opset: int) -> ToVary:
        """One whose near misses keep failing is mostly left alone: each is dear to recognise."""
        rng, space = self._rng, self._space
        for _ in range(_TRIES):
            if self._by_optimization and (not self._of_branches or rng.random() < _OPTIMIZATION_SHARE):
                program = rng.choice(self._by_optimization[rng.choice(list(self._by_optimization))])
            else:
                program = rng.choice(self._of_branches)
            if rng.random() * (1 + self._failures[program]) < 1:
                break
        dynamic = (1.0 if program.is_dynamic else _DYNAMIC_SHARE) if self._pace.has_time_for_dynamic_axes else 0.0
        recipe = Recipe(space.max_nodes, space.ops, (), space.dtypes, dynamic=dynamic, hard_values=self._hard_values)
        return ToVary(program, recipe, rng.getrandbits(63), opset)


def _ops_of(program: Program) -> tuple[str, ...]:
    return tuple(sorted(set(program.ops)))


def _at_each_size_once(program: Program) -> Program:
    """Its further values take the most room, and reach nothing more in an export."""
    sizes = [tuple(leaf.value_in(run).shape for leaf in program.inputs) for run in range(program.run_count)]
    runs = [run for run, one in enumerate(sizes) if one not in sizes[:run]][1:]
    leaves = (
        replace(leaf, more_values=tuple(map(leaf.value_in, runs))) if leaf.kind == "input" else leaf
        for leaf in program.leaves
    )
    return replace(program, leaves=tuple(leaves))
