"""A source of programs that are mutated from seeds: the calls of real architectures, or of the user's own model."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from corpus.findings import Outcome
from fuzzer.search.fresh_programs import Space
from fuzzer.search.sources import Observation, Tried
from generators.grow.recipe import Recipe
from generators.harvest.seeds import Seed
from generators.program.program import Program
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker

if TYPE_CHECKING:
    from fuzzer.search import drawing
else:
    drawing = in_worker("fuzzer.search.drawing")

_BEFORE, _AFTER = (0, 1, 1, 2, 3, 4, 7), (0, 0, 1, 1, 2, 3, 7)
_TRIES = 8


@dataclass(frozen=True)
class ToMutate:
    seed: Seed
    recipe: Recipe  # its `required` is the op that the seed was cut around
    rng_seed: int
    lone_op = None

    def draw(self, worker: WorkerClient) -> Program | None:
        return worker.attempt(drawing.mutate, self.seed, self.recipe, self.rng_seed)


class HarvestedPrograms:
    """Each op has its turn, however seldom a model calls it."""

    def __init__(self, seeds: Sequence[Seed], space: Space, rng: random.Random, alone_first: bool = False) -> None:
        """`alone_first` is for when no other source tries each op alone, where its bugs are the cheapest to triage."""
        self._space, self._rng = space, rng
        self._places: dict[str, list[tuple[Seed, int]]] = defaultdict(list)
        for seed in seeds:
            for position, call in enumerate(seed.calls):
                if call.op in space.focus and (space.max_nodes > 1 or not call.mutates):
                    self._places[call.op].append((seed, position))
        self._deck: list[str] = []
        self._due_alone = set(self._places) if alone_first else set()
        self._failures: Counter[str] = Counter()
        self._passes: Counter[str] = Counter()

    def propose(self, count: int, opset: int) -> list[ToMutate]:
        return [self._pick() for _ in range(count if self._places else 0)]

    def observe(self, observation: Observation) -> None:
        match observation:
            case Tried(ToMutate(seed), _, Outcome.PASSED):
                self._passes.update({call.op for call in seed.calls})
            case Tried(ToMutate(seed), _, outcome) if outcome.is_failure:
                self._failures.update({call.op for call in seed.calls})

    def _pick(self) -> ToMutate:
        """What keeps failing is mostly left out, since a long program that fails is dear to recognise."""
        for _ in range(_TRIES):
            op, seed = self._next_in_turn()
            if self._rng.random() < min(self._hope(call.op) for call in seed.calls):
                break
        space = self._space
        recipe = Recipe(space.max_nodes, space.ops, (op,), space.dtypes, is_ordinary=True)
        return ToMutate(seed, recipe, self._rng.getrandbits(63))

    def _next_in_turn(self) -> tuple[str, Seed]:
        rng = self._rng
        self._deck = self._deck or rng.sample(list(self._places), len(self._places))
        op = self._deck.pop()
        seed, position = rng.choice(self._places[op])
        writes = seed.calls[position].mutates  # to the result of the call before it
        room = self._space.max_nodes - 1 if op not in self._due_alone or writes else 0
        before = min(rng.choice([count for count in _BEFORE if count or not writes]), room)
        self._due_alone.discard(op)
        return op, seed.around(position, before, min(rng.choice(_AFTER), room - before))

    def _hope(self, op: str) -> float:
        return (1 + self._passes[op]) / (1 + self._passes[op] + self._failures[op])
