"""A source of programs that are drawn anew: single ops first, then programs of several."""

import random
from dataclasses import dataclass

from corpus.findings import Outcome
from fuzzer.search.failure_rates import FailureRates
from fuzzer.search.sources import Observation, ToDraw, Tried
from generators.grow.recipe import Recipe

# Narrow integers mostly fail as the wide ones do.
_DTYPE_WEIGHTS = {"float32": 12.0, "int64": 3.0, "int32": 3.0, "float64": 3.0, "float16": 2.0, "bool": 1.5}
_KINDS = {"int64": "wide", "int32": "wide", "int16": "narrow", "int8": "narrow", "uint8": "narrow"} | {
    dtype: dtype for dtype in ("bool", "bfloat16", "float64")
}
_BONUS_OF_A_NEW_KIND = 4.0
# How often an op is tried alone before it joins longer programs, whose failures must be reduced to be recognised.
_SURVEY_ROUNDS, _SURVEY_ROUNDS_IF_CHEAP = 2, 5
_SINGLE_OP_SHARE = 0.8  # after the survey; a lone pattern counts as a single op
_COMPANIONS = 12
_SAFE_RISK = 0.2
_EAGERNESS = 1.4  # so that an op of which nothing is known always gets its turn
_RECKLESS_SHARE = 0.05  # of programs that ignore what is known: a second bug may sit behind the first


@dataclass(frozen=True)
class Space:
    """What a campaign may try."""

    ops: tuple[str, ...]
    focus: tuple[str, ...]  # every program has one of these
    dtypes: tuple[str, ...]
    max_nodes: int


class FreshPrograms:
    def __init__(self, space: Space, rng: random.Random, runs_are_cheap: bool, cases_are_cheap: bool) -> None:
        self.rates = FailureRates()
        self._space, self._rng = space, rng
        self._runs_are_cheap, self._cases_are_cheap = runs_are_cheap, cases_are_cheap
        self._deck: list[str] = []

    def propose(self, count: int, opset: int) -> list[ToDraw]:
        return [self._pick(opset) for _ in range(count)]

    def observe(self, observation: Observation) -> None:
        if not isinstance(observation, Tried):
            return
        for op, dtype in observation.settled:
            self.rates.learn(op, dtype, observation.opset, observation.outcome)
            if observation.outcome == Outcome.BARREN:
                self._put_back(op)
        if observation.outcome.is_failure and not observation.settled:
            self.rates.share_a_failure(observation.calls, observation.opset)

    def _put_back(self, op: str) -> None:
        """PyTorch does not have it at the dtype that was drawn. Until it has had a turn, it gets another at once."""
        if not self.rates.has_run(op) and not all(self.rates.tries(op, dtype) for dtype in self._space.dtypes):
            self._deck.append(op)

    def _pick(self, opset: int) -> ToDraw:
        space, rng = self._space, self._rng
        op, dtype = self._op_and_dtype(opset)
        rounds = _SURVEY_ROUNDS_IF_CHEAP if self._cases_are_cheap else _SURVEY_ROUNDS
        surveyed = self.rates.has_run(op) and sum(self.rates.tries(op, one) for one in space.dtypes) >= rounds
        alone = not surveyed or self.rates.risk(op, dtype, opset) > _SAFE_RISK or rng.random() < _SINGLE_OP_SHARE
        dtypes = (dtype, dtype, *space.dtypes)
        if alone or space.max_nodes == 1:
            return ToDraw(Recipe(1, (op,), (op,), dtypes, dtype, hard_values=self._runs_are_cheap), rng.getrandbits(63))
        ops = self._companions(op, dtype, opset)
        risky = [
            (one, other) for one in ops for other in space.dtypes if self.rates.risk(one, other, opset) > _SAFE_RISK
        ]
        avoid = frozenset(risky if rng.random() > _RECKLESS_SHARE else ())
        return ToDraw(Recipe(rng.randint(2, space.max_nodes), ops, (op,), dtypes, dtype, avoid), rng.getrandbits(63))

    def _op_and_dtype(self, opset: int) -> tuple[str, str]:
        """Ops come from a shuffled deck, so each has its turn. One that is sure to fail here mostly sits it out."""
        space, rates = self._space, self.rates
        while True:
            self._deck = self._deck or self._rng.sample(space.focus, len(space.focus))
            op = self._deck.pop()
            promise = [(1 - rates.risk(op, dtype, opset)) ** 2 for dtype in space.dtypes]
            if self._rng.random() < max(_RECKLESS_SHARE, _EAGERNESS * max(promise)):
                break
        weights = [
            self._weight(op, dtype) * (hope + 0.01) / (1 + rates.tries(op, dtype)) ** 0.5
            for dtype, hope in zip(space.dtypes, promise, strict=True)
        ]
        return op, self._rng.choices(space.dtypes, weights)[0]

    def _weight(self, op: str, dtype: str) -> float:
        """Where it costs little, each kind of dtype is tried early: an op that has bugs mostly shows one at once."""
        kind = _KINDS.get(dtype)
        alike = (other for other in self._space.dtypes if _KINDS.get(other) == kind)
        is_new = kind and self._cases_are_cheap and not any(self.rates.tries(op, other) for other in alike)
        return _DTYPE_WEIGHTS.get(dtype, 1.0) * (_BONUS_OF_A_NEW_KIND if is_new else 1)

    def _companions(self, op: str, dtype: str, opset: int) -> tuple[str, ...]:
        """A few ops for each program, so that rare ones meet each other and not always the common ones."""
        drawn = self._rng.choices(self._space.ops, k=2 * _COMPANIONS) + self._rng.choices(self._space.focus, k=1)
        return (op, *sorted(drawn, key=lambda other: self.rates.risk(other, dtype, opset))[:_COMPANIONS])
