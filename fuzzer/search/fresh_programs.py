"""A source of programs that are drawn anew: single ops first, then programs of several."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from corpus.findings import Outcome
from fuzzer.search.aim import Aim
from fuzzer.search.failure_rates import FailureRates
from fuzzer.search.sources import Observation, Proposal, ToDraw, Tried
from generators.grow.recipe import Recipe
from generators.program.program import PATTERN_PREFIX, Program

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
# Of the programs that try for dynamic axes. They cost either exporter several times as much as static ones.
_DYNAMIC_SHARE, _DYNAMIC_SHARE_IF_CHEAP, _AIMED_DYNAMIC_SHARE = 0.72, 0.35, 0.55
_LEAST_TRUST = 0.3
_SIZE_READ_SHARE = 0.3  # of the programs in which an op is not alone
_AIMED_COMPANY_SHARE = 0.3
_TOGETHER_SHARE = 0.7  # of those, where the campaign is aimed at several ops
_ORDINARY_CASTS = ("float32", "int64", "float16")


@dataclass(frozen=True)
class Space:
    """What a campaign may try."""

    ops: tuple[str, ...]
    focus: tuple[str, ...]  # every program has one of these
    dtypes: tuple[str, ...]
    max_nodes: int

    @property
    def is_aimed(self) -> bool:
        return not set(self.ops) <= set(self.focus)

    @property
    def topic(self) -> tuple[str, ...]:
        """A failure must need one of these ops. There are none beside a pattern, any part of which may fail."""
        return () if _has_a_pattern(self.focus) else self.focus


class FreshPrograms:
    def __init__(self, space: Space, rng: random.Random, runs_are_cheap: bool, cases_are_cheap: bool) -> None:
        self.rates = FailureRates()
        self._space, self._rng = space, rng
        self._runs_are_cheap, self._cases_are_cheap = runs_are_cheap, cases_are_cheap
        self._deck: list[str] = []
        self._aim = Aim(space.dtypes, rng) if space.is_aimed else None
        self._when_dynamic: Counter[tuple[str, bool]] = Counter()  # by op, and by whether it was refused

    def propose(self, count: int, opset: int) -> list[ToDraw]:
        return [ToDraw(self._recipe(opset), self._rng.getrandbits(63)) for _ in range(count)]

    def observe(self, observation: Observation) -> None:
        if not isinstance(observation, Tried):
            return
        proposal, is_refused = observation.proposal, observation.outcome == Outcome.GAP
        if isinstance(proposal, ToDraw) and proposal.lone_op and observation.outcome != Outcome.BARREN:
            self._when_dynamic[proposal.lone_op[0], is_refused] += bool(proposal.recipe.dynamic)
            if proposal.recipe.dynamic and is_refused:
                return  # it may be the sizes that are refused, and not the op
        for op, dtype in observation.settled:
            if self._aim:
                self._aim.learn(op, dtype, observation.outcome)
            self.rates.learn(op, dtype, observation.opset, observation.outcome)
            if observation.outcome == Outcome.BARREN:
                self._put_back(op)
        if observation.outcome.is_failure and not observation.settled:
            self.rates.share_a_failure(observation.calls, observation.opset)

    def _put_back(self, op: str) -> None:
        """PyTorch does not have it at the dtype that was drawn. Until it has had a turn, it gets another at once."""
        if not self.rates.has_run(op) and not all(self.rates.tries(op, dtype) for dtype in self._space.dtypes):
            self._deck.append(op)

    def _recipe(self, opset: int) -> Recipe:
        op, dtype = self._op_and_dtype(opset)
        is_new = self._aim is not None and self._aim.is_new(op)
        everyday = self._aim.ordinary_dtype(op) if self._aim else None
        dtype = everyday or dtype
        alone = Recipe(
            nodes=1,
            ops=(op,),
            required=(op,),
            dtypes=self._dtypes_beside(dtype, is_ordinary=bool(everyday)),
            first_dtype=dtype,
            dynamic=float(self._rng.random() < self._dynamic_share(op)),
            hard_values=self._runs_are_cheap,
            is_ordinary=bool(everyday),
        )
        if is_new or self._space.max_nodes == 1:
            return alone
        if self._aim and self._rng.random() < _AIMED_COMPANY_SHARE:
            return self._in_usual_company(alone)
        if not self._is_safe(op, dtype, opset) or self._rng.random() < _SINGLE_OP_SHARE:
            return alone
        if self._rng.random() < _SIZE_READ_SHARE:
            return _with_a_size_read(alone)
        return self._in_any_company(alone, opset)

    def _is_safe(self, op: str, dtype: str, opset: int) -> bool:
        """Whether it has been tried enough alone, and mostly passes."""
        rounds = _SURVEY_ROUNDS_IF_CHEAP if self._cases_are_cheap else _SURVEY_ROUNDS
        surveyed = self.rates.has_run(op) and sum(self.rates.tries(op, one) for one in self._space.dtypes) >= rounds
        return surveyed and self.rates.risk(op, dtype, opset) <= _SAFE_RISK

    def _dtypes_beside(self, dtype: str, is_ordinary: bool) -> tuple[str, ...]:
        if is_ordinary:
            return (dtype,) * 8 + tuple(other for other in _ORDINARY_CASTS if other in self._space.dtypes)
        return (dtype, dtype, *self._space.dtypes)

    def _dynamic_share(self, op: str) -> float:
        """An op whose dynamic sizes are refused must still have its values compared."""
        share = _DYNAMIC_SHARE_IF_CHEAP if self._cases_are_cheap else _DYNAMIC_SHARE
        if self._aim:
            share = _AIMED_DYNAMIC_SHARE
        passed, refused = self._when_dynamic[op, False], self._when_dynamic[op, True]
        return share * max((1 + passed) / (1 + passed + refused), _LEAST_TRUST)

    def _in_usual_company(self, alone: Recipe) -> Recipe:
        """Within a pattern, with the other ops that the campaign is aimed at, or with a size read from its result."""
        (op,), rng = alone.required, self._rng
        if _has_a_pattern(alone.required):
            return alone
        others = [other for other in self._space.focus if other != op]
        if others and rng.random() < _TOGETHER_SHARE:
            both = tuple(rng.sample([op, rng.choice(others)], 2))
            return replace(alone, nodes=self._space.max_nodes, ops=(), required=both, in_a_pattern=rng.random() < 0.5)
        if rng.random() < _SIZE_READ_SHARE:
            return _with_a_size_read(alone)
        return replace(alone, nodes=self._space.max_nodes, ops=(), in_a_pattern=True)

    def _in_any_company(self, alone: Recipe, opset: int) -> Recipe:
        space, rng = self._space, self._rng
        ops = self._companions(alone.required[0], alone.first_dtype, opset)
        risky = [
            (one, other) for one in ops for other in space.dtypes if self.rates.risk(one, other, opset) > _SAFE_RISK
        ]
        avoid = frozenset(risky if rng.random() > _RECKLESS_SHARE else ())
        return replace(alone, nodes=rng.randint(2, space.max_nodes), ops=ops, avoid=avoid, hard_values=False)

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


def _with_a_size_read(alone: Recipe) -> Recipe:
    return replace(alone, nodes=2, ops=("pattern:size_used_again",), dynamic=1.0, hard_values=False)


def fits(proposal: Proposal, program: Program, max_nodes: int) -> bool:
    """A pattern counts as one op. Only the grower knows where the patterns are, and it keeps to its recipe."""
    if isinstance(proposal, ToDraw) and (proposal.recipe.nodes > 1 or _has_a_pattern(proposal.recipe.required)):
        return True
    return len(program.calls) <= max_nodes


def _has_a_pattern(names: tuple[str, ...]) -> bool:
    return any(name.startswith(PATTERN_PREFIX) for name in names)
