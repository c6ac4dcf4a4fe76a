"""A source of programs that are drawn anew: a sweep of each op alone, then samples, and programs of several ops."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from corpus.findings import Outcome
from corpus.impact import is_in_real_models
from corpus.store.experience import FacetCounts
from fuzzer.search.aim import Aim, Manner
from fuzzer.search.failure_rates import FailureRates
from fuzzer.search.pace import Pace
from fuzzer.search.sources import Observation, Proposal, ToDraw, Tried
from fuzzer.search.sweep import Sweep
from fuzzer.search.turns import Turns
from generators.grow.recipe import Recipe
from generators.program.facets import facets_of
from generators.program.program import PATTERN_PREFIX, Program

# Narrow integers mostly fail as the wide ones do.
_DTYPE_WEIGHTS = {"float32": 5.0, "int64": 3.0, "int32": 3.0, "float64": 3.0, "float16": 2.0, "bool": 1.5}
_KINDS = {"int64": "wide", "int32": "wide", "int16": "narrow", "int8": "narrow", "uint8": "narrow"} | {
    dtype: dtype for dtype in ("bool", "bfloat16", "float64")
}
_BONUS_OF_A_NEW_KIND = 4.0
# How often an op is tried alone before it joins longer programs, whose failures must be reduced to be recognised.
_SURVEY_ROUNDS = 5
_ALONE_SHARE, _ALONE_SHARE_IF_SWEPT = 0.92, 0.4  # after the survey; a lone pattern counts as a single op
_COMPANIONS = 12
_SAFE_RISK, _HOPELESS_RISK = 0.2, 0.7
_EAGERNESS = 1.4  # so that an op with a dtype that was never tried gets its turn
_RECKLESS_SHARE = 0.05  # of programs that ignore what is known: a second bug may sit behind the first
_AIMED_DYNAMIC_SHARE = 0.55
_DYNAMIC_IN_A_CORNER = 0.1  # times as often as in an ordinary program
_LONG_AXIS_SHARE = 0.25  # the more elements, the more pairs of values meet in one run
_SWEPT = 0.7  # less news than this in the best of an op's drafts, and its turns become samples
_WAIT_IF_SWEPT = 2.5  # in turns
_FIRST_TRIES = 3  # of an op, whatever comes of them
_COST_OF_A_TURN = 2.0  # in average cases
_SECONDS_PER_DRAFT = 0.009  # of a case's own cost, for which it is worth one more
_MOST_DRAFTS = 8
_LEAST_TRUST = 0.3
_SIZE_READ_SHARE = 0.2  # of the programs in which an op is not alone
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

    def admits(self, program: Program) -> bool:
        is_on_topic = not self.is_aimed or not set(self.focus).isdisjoint(program.ops)
        dtype = program.leaves[0].value.dtype if program.leaves else self.dtypes[0]
        return is_on_topic and dtype in self.dtypes and len(program.calls) <= self.max_nodes


class FreshPrograms:
    def __init__(self, space: Space, rng: random.Random, pace: Pace, manner: Manner, runs_are_cheap: bool) -> None:
        self.rates = FailureRates()
        self.sweeps: dict[str, Sweep] = defaultdict(Sweep)  # by op
        self.runs_are_cheap = runs_are_cheap
        self._space, self._rng, self._pace = space, rng, pace
        self._turns = Turns({name: _weight_of(name, space, manner) for name in space.focus}, rng)
        self._swept: set[str] = set()
        self._aim = Aim(space.dtypes, manner, rng)
        self._when_dynamic: Counter[tuple[str, bool]] = Counter()  # by op, and by whether it was refused

    def remember(self, sweeps: Mapping[str, FacetCounts]) -> None:
        for op, counts in sweeps.items():
            self.sweeps[op] = Sweep(counts)
            if not self._space.is_aimed:
                self._aim.skip_ahead(op, 1)

    def propose(self, count: int, opset: int) -> list[ToDraw]:
        return [self._proposal(self._recipe(opset)) for _ in range(count)]

    def observe(self, observation: Observation) -> None:
        if not isinstance(observation, Tried):
            return
        proposal, is_refused = observation.proposal, observation.outcome == Outcome.GAP
        if isinstance(proposal, ToDraw) and proposal.lone_op and observation.program:
            op = proposal.lone_op[0]
            self._record_in_the_sweep(op, observation.program, observation)
            self._when_dynamic[op, is_refused] += bool(proposal.recipe.dynamic)
            if proposal.recipe.dynamic and is_refused:
                return  # it may be the sizes that are refused, and not the op
        # One that fails only on hard values is still worth its other keywords.
        outcome = (
            Outcome.PASSED if observation.outcome.is_failure and not observation.is_blocked else observation.outcome
        )
        for op, dtype in observation.settled:
            self._aim.learn(op, dtype, outcome)
            self.rates.learn(op, dtype, observation.opset, outcome)
            if outcome == Outcome.BARREN:
                self._give_the_turn_back(op)
            elif is_refused:
                self._try_at_another_opset(op)
        if observation.outcome.is_failure and not observation.settled:
            self.rates.share_a_failure(observation.calls, observation.opset)

    def _record_in_the_sweep(self, op: str, program: Program, tried: Tried) -> None:
        """An op waits the longer, the fewer forms it has, the less was new, and the more its program cost."""
        sweep, facets = self.sweeps[op], facets_of(program, op)
        if sweep.news(facets) < _SWEPT:
            self._swept.add(op)
        else:
            self._swept.discard(op)
        sweep.record(facets, tried.is_blocked)
        wait = _WAIT_IF_SWEPT if op in self._swept else 1.0
        if not op.startswith(PATTERN_PREFIX):
            wait /= sweep.breadth
        wait *= max(tried.seconds / self._pace.seconds_per_case / _COST_OF_A_TURN, 1)
        self._turns.put_off(op, wait - 1)  # it has been put off by one already

    def _give_the_turn_back(self, op: str) -> None:
        """PyTorch does not have it at the dtype that was drawn. Until it has had a turn, it gets another at once."""
        if not self.rates.has_run(op) and not all(self.rates.tries(op, dtype) for dtype in self._space.dtypes):
            self._turns.put_off(op, -1)

    def _try_at_another_opset(self, op: str) -> None:
        """A first refusal is often the opset's, and tells nothing of the op."""
        if not self.rates.has_passed(op) and self._tries(op) < _FIRST_TRIES:
            self._turns.put_off(op, -1)
            self._aim.skip_ahead(op, -1)

    def _tries(self, op: str) -> float:
        return sum(self.rates.tries(op, dtype) for dtype in self._space.dtypes)

    def _proposal(self, recipe: Recipe) -> ToDraw:
        """The dearer a case, the more it pays to choose it well."""
        seed, op = self._rng.getrandbits(63), recipe.required[0]
        if recipe.nodes > 1 or op not in self.sweeps:
            return ToDraw(recipe, seed)
        drafts = min(1 + int(self._pace.seconds_per_case / _SECONDS_PER_DRAFT), _MOST_DRAFTS)
        return ToDraw(recipe, seed, self.sweeps[op].copy(), drafts)

    def _recipe(self, opset: int) -> Recipe:
        op, dtype = self._op_and_dtype(opset)
        is_aimed, is_new = self._space.is_aimed, self._aim.is_new(op)
        everyday = self._aim.ordinary_dtype(op)
        dtype = everyday or dtype
        alone = Recipe(
            nodes=1,
            ops=(op,),
            required=(op,),
            dtypes=self._dtypes_beside(dtype, is_ordinary=bool(everyday)),
            first_dtype=dtype,
            dynamic=float(self._rng.random() < self._dynamic_share(op, is_ordinary=bool(everyday))),
            hard_values=self.runs_are_cheap and self.rates.risk(op, dtype, opset) < _HOPELESS_RISK,
            is_ordinary=bool(everyday),
            long_axes=_LONG_AXIS_SHARE,
        )
        if is_new or self._space.max_nodes == 1:
            return alone
        if is_aimed and self._rng.random() < _AIMED_COMPANY_SHARE:
            return self._in_usual_company(alone)
        alone_share = _ALONE_SHARE_IF_SWEPT if op in self._swept else _ALONE_SHARE
        if not self._is_safe(op, dtype, opset) or self._rng.random() < alone_share:
            return alone
        if self._pace.has_time_for_dynamic_axes and self._rng.random() < _SIZE_READ_SHARE:
            return _with_a_size_read(alone)
        return self._in_any_company(alone, opset)

    def _is_safe(self, op: str, dtype: str, opset: int) -> bool:
        """Whether it has been tried enough alone, and mostly passes."""
        is_surveyed = self.rates.has_run(op) and self._tries(op) >= _SURVEY_ROUNDS
        return is_surveyed and self.rates.risk(op, dtype, opset) <= _SAFE_RISK

    def _dtypes_beside(self, dtype: str, is_ordinary: bool) -> tuple[str, ...]:
        if is_ordinary:
            return (dtype,) * 8 + tuple(other for other in _ORDINARY_CASTS if other in self._space.dtypes)
        return (dtype, dtype, *self._space.dtypes)

    def _dynamic_share(self, op: str, is_ordinary: bool) -> float:
        """An op whose dynamic sizes are refused must still have its values compared."""
        if self._space.is_aimed:
            share = _AIMED_DYNAMIC_SHARE
        elif not self._pace.has_time_for_dynamic_axes or not self.rates.has_passed(op):
            return 0.0  # a static program shows a refusal for far less
        else:
            share = self.sweeps[op].need_of_dynamic_axes * (1 if is_ordinary else _DYNAMIC_IN_A_CORNER)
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
        return Recipe(
            rng.randint(2, space.max_nodes), ops, alone.required, alone.dtypes, alone.first_dtype, avoid, alone.dynamic
        )

    def _op_and_dtype(self, opset: int) -> tuple[str, str]:
        """An op that is sure to fail here mostly sits out its turn."""
        space, rates = self._space, self.rates
        while True:
            op = self._turns.take()
            promise = [(1 - rates.risk(op, dtype, opset)) ** 2 for dtype in space.dtypes]
            chance = max(_RECKLESS_SHARE, _EAGERNESS * max(promise))
            if self._tries(op) < _FIRST_TRIES or self._rng.random() < chance:
                break
        weights = [
            self._weight(op, dtype) * (hope + 0.01) / (1 + rates.tries(op, dtype)) ** 0.5
            for dtype, hope in zip(space.dtypes, promise, strict=True)
        ]
        return op, self._rng.choices(space.dtypes, weights)[0]

    def _weight(self, op: str, dtype: str) -> float:
        """Each kind of dtype is tried early: an op that has bugs mostly shows one at once."""
        kind = _KINDS.get(dtype)
        alike = (other for other in self._space.dtypes if _KINDS.get(other) == kind)
        is_new = kind and not any(self.rates.tries(op, other) for other in alike)
        bonus = _BONUS_OF_A_NEW_KIND if is_new else 1
        return _DTYPE_WEIGHTS.get(dtype, 1.0) * bonus * self._aim.weight_in_a_corner(dtype)

    def _companions(self, op: str, dtype: str, opset: int) -> tuple[str, ...]:
        """A few ops for each program, so that rare ones meet each other and not always the common ones."""
        drawn = self._rng.choices(self._space.ops, k=2 * _COMPANIONS) + self._rng.choices(self._space.focus, k=1)
        return (op, *sorted(drawn, key=lambda other: self.rates.risk(other, dtype, opset))[:_COMPANIONS])


def _weight_of(name: str, space: Space, manner: Manner) -> float:
    if space.is_aimed:
        return 1.0
    if name.startswith(PATTERN_PREFIX):
        return manner.weight_of_patterns
    return manner.weight_of_real_ops if is_in_real_models(name) else 1.0


def _with_a_size_read(alone: Recipe) -> Recipe:
    return replace(alone, nodes=2, ops=("pattern:size_used_again",), dynamic=1.0, hard_values=False)


def fits(proposal: Proposal, program: Program, max_nodes: int) -> bool:
    """A pattern counts as one op. Only the grower knows where the patterns are, and it keeps to its recipe."""
    if isinstance(proposal, ToDraw) and (proposal.recipe.nodes > 1 or _has_a_pattern(proposal.recipe.required)):
        return True
    return len(program.calls) <= max_nodes


def _has_a_pattern(names: tuple[str, ...]) -> bool:
    return any(name.startswith(PATTERN_PREFIX) for name in names)
