"""A source of programs of ONNX nodes. Each op gets about the same time, and a pattern more."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from corpus.findings import Outcome
from corpus.store.experience import FacetCounts
from fuzzer.search.fresh_programs import Space
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Observation, ToDraw, Tried
from fuzzer.search.sweep import Sweep
from generators.grow.recipe import Recipe
from generators.program.facets import facets_of
from generators.program.program import PATTERN_PREFIX, Program
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker

if TYPE_CHECKING:
    from fuzzer.search import drawing_graphs
else:
    drawing_graphs = in_worker("fuzzer.search.drawing_graphs")

_DTYPE_WEIGHTS = {"float32": 12, "int64": 3, "int32": 3, "float16": 2, "float64": 2}
_WEIGHT_OF_A_PATTERN, _WEIGHT_OF_A_PATTERN_IF_COSTLY = 10.0, 2.0  # an optimizer's bug needs several things at once
_COST_OF_A_BUG, _COST_OF_NO_PROGRAM = 3.0, 4.0  # in average cases
_COMPANY_SHARE = 0.1  # of the programs of an op that mostly passes
_MOST_NODES = 4
_COMPANIONS = 8
_DYNAMIC_SHARE = 0.2
_DRAFTS_FOR_A_SLOW_BACKEND = 3


@dataclass(frozen=True, kw_only=True)
class GraphToDraw(ToDraw):
    opset: int

    def draw(self, worker: WorkerClient) -> Program | None:
        return worker.attempt(drawing_graphs.draw, self.recipe, self.opset, self.seed, self.sweep, self.drafts)


class FreshGraphs:
    runs_are_cheap = False  # a graph has one set of inputs

    def __init__(self, space: Space, opsets: Mapping[str, tuple[int, ...]], rng: random.Random, pace: Pace) -> None:
        """`opsets` are those at which each op and pattern is drawn."""
        self.sweeps: dict[str, Sweep] = defaultdict(Sweep)
        self._space, self._opsets, self._rng, self._pace = space, opsets, rng, pace
        self._dtypes = tuple(dtype for dtype in space.dtypes for _ in range(_DTYPE_WEIGHTS.get(dtype, 1)))
        self._spent = dict.fromkeys(space.focus, 0.0)  # in average cases
        self._outcomes: dict[str, Counter[Outcome]] = defaultdict(Counter)

    def remember(self, sweeps: Mapping[str, FacetCounts]) -> None:
        self.sweeps.update((op, Sweep(counts)) for op, counts in sweeps.items())

    def propose(self, count: int, opset: int) -> list[GraphToDraw]:
        names = [name for name in self._space.focus if opset in self._opsets[name]]
        if not names:
            return []
        weights = [(self._share_of(name) / (1 + self._spent[name])) ** 2 for name in names]
        safe = [op for op in self._outcomes if self._mostly_passes(op) and opset in self._opsets[op]]
        return [self._proposal(name, opset, safe) for name in self._rng.choices(names, weights, k=count)]

    def observe(self, observation: Observation) -> None:
        if not isinstance(observation, Tried) or not isinstance(proposal := observation.proposal, GraphToDraw):
            return
        op, outcome = proposal.recipe.required[0], observation.outcome
        extra = {Outcome.BUG: _COST_OF_A_BUG, Outcome.BARREN: _COST_OF_NO_PROGRAM}.get(outcome, 0.0)
        self._spent[op] += max(observation.seconds / self._pace.seconds_per_case - 1, 0) + extra
        if proposal.lone_op and observation.program:
            self._outcomes[op][outcome] += 1
            self.sweeps[op].record(facets_of(observation.program, op), observation.is_blocked)

    def _share_of(self, name: str) -> float:
        """An op of many forms needs more programs than `Sin` does."""
        if name.startswith(PATTERN_PREFIX):
            return _WEIGHT_OF_A_PATTERN_IF_COSTLY if self._pace.is_costly else _WEIGHT_OF_A_PATTERN
        return self.sweeps[name].breadth if name in self.sweeps else 1.0

    def _mostly_passes(self, op: str) -> bool:
        return self._outcomes[op][Outcome.PASSED] > 0.7 * self._outcomes[op].total()

    def _proposal(self, name: str, opset: int, safe: list[str]) -> GraphToDraw:
        rng, most = self._rng, min(self._space.max_nodes, _MOST_NODES)
        self._spent[name] += 1
        if name in safe and most > 1 and rng.random() < _COMPANY_SHARE:
            others = safe if not self._space.is_aimed else [op for op in self._space.ops if opset in self._opsets[op]]
            nodes, companions = rng.randint(2, most), tuple(rng.choices(others, k=_COMPANIONS))
        else:
            nodes, companions = 1, ()
        recipe = Recipe(nodes, companions, (name,), self._dtypes, dynamic=_DYNAMIC_SHARE)
        if nodes > 1 or not self._pace.is_costly or name not in self.sweeps:
            return GraphToDraw(recipe, rng.getrandbits(63), opset=opset)
        return GraphToDraw(
            recipe, rng.getrandbits(63), self.sweeps[name].copy(), _DRAFTS_FOR_A_SLOW_BACKEND, opset=opset
        )
