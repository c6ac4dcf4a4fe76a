"""A source of programs that reach a change: a survey finds the ops that do, and those then get most of the turns."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from corpus.findings import Outcome
from corpus.store.experience import Example
from fuzzer.changes.change import Change
from fuzzer.search.feedback import Feedback
from fuzzer.search.sources import Given, Observation, Proposal, Source, ToDraw, Tried
from fuzzer.search.turns import Turns
from generators.program.program import PATTERN_PREFIX, family
from generators.program.words import phrases_in, plain
from oracles.results import reach

# Weights in the survey, beside 1 for an op that nothing hints at.
_WEIGHT_OF_A_NAMED_OP = 150.0
_WEIGHT_OF_A_HINTED_PATTERN = 60.0
_WEIGHT_OF_A_PATTERN = 2.0
_PATIENCE = 4  # turns, after which a hint has lost half of its weight
_SURVEY_SHARE, _SURVEY_SHARE_ONCE_ALL_IS_REACHED = 0.45, 0.2
_NEAR_MISS_SHARE = 0.35  # of the rest
_WEIGHT_OF_A_NEIGHBOUR = 0.3  # of all places near the change together, beside 1 for its own lines
_MOST_STORED = 60


class NearAChange:
    def __init__(
        self,
        change: Change,
        names: Mapping[str, Collection[str]],
        source_for: Callable[[str], Source],
        near_misses: Feedback,
        rng: random.Random,
    ) -> None:
        """`names` are the ops and patterns, each pattern with the words in its code. `source_for` draws one of them."""
        self._change, self._source_for, self._near_misses, self._rng = change, source_for, near_misses, rng
        self._weights = _survey_weights(change.hints, names)
        self._survey = Turns(self._weights, rng)
        self._sources: dict[str, Source] = {}
        self._own_places = {place for code in change.code for place in code.places}
        self._tries: Counter[str] = Counter()
        self._hits: dict[str, Counter[str]] = defaultdict(Counter)  # by place, and by op or pattern
        self._stored: list[Proposal] = []

    def remember(self, examples: Iterable[Example]) -> None:
        """Of earlier campaigns. Lines have moved since, so they go by names."""
        near = [one.program for one in examples if any(map(self._change.is_named_in, one.places))]
        self._stored += map(Given, self._rng.sample(near, min(len(near), _MOST_STORED)))

    def propose(self, count: int, opset: int) -> list[Proposal]:
        return [proposal for _ in range(count) for proposal in self._next(opset)]

    def observe(self, observation: Observation) -> None:
        if not isinstance(observation, Tried):
            return
        places = frozenset(filter(self._is_near, observation.reached))
        self._near_misses.observe(replace(observation, reached=places))
        if (name := self._name_behind(observation)) not in self._weights:
            return
        self._source(name).observe(observation)
        if observation.outcome == Outcome.BARREN and not self._tries[name]:
            self._survey.put_off(name, -0.8)  # it gets another dtype soon
        self._tries[name] += observation.outcome != Outcome.BARREN
        for place in sorted(places):
            self._hits[place][name] += 1

    def _next(self, opset: int) -> Iterable[Proposal]:
        if self._stored:
            return [self._stored.pop()]
        is_all_reached = self._own_places <= self._hits.keys()
        is_a_survey = self._rng.random() < (_SURVEY_SHARE_ONCE_ALL_IS_REACHED if is_all_reached else _SURVEY_SHARE)
        if not is_a_survey and self._rng.random() < _NEAR_MISS_SHARE and (near := self._near_misses.propose(1, opset)):
            return near
        name = self._one_that_reaches() if not is_a_survey else None
        return self._source(name or self._next_in_the_survey()).propose(1, opset)

    def _next_in_the_survey(self) -> str:
        name = self._survey.take()
        self._survey.put_off(name, self._tries[name] / _PATIENCE)
        return name

    def _one_that_reaches(self) -> str | None:
        """Each place has its turn. It goes to the ops that get there most often, and have been tried least."""
        reached = [place for place, hits in self._hits.items() if hits]
        own = [place for place in reached if place in self._own_places]
        near = [place for place in reached if place not in self._own_places]
        places = own if own and (not near or self._rng.random() > _WEIGHT_OF_A_NEIGHBOUR) else near
        if not places:
            return None
        hits = self._hits[self._rng.choice(places)]
        return self._rng.choices(list(hits), [count / self._tries[name] ** 1.5 for name, count in hits.items()])[0]

    def _is_near(self, place: str) -> bool:
        return place.startswith(reach.LINE) or (reach.is_an_optimization(place) and self._change.is_named_in(place))

    def _name_behind(self, tried: Tried) -> str:
        if isinstance(tried.proposal, ToDraw):
            return tried.proposal.recipe.required[0]
        return tried.program.ops[0] if tried.program and len(tried.program.ops) == 1 else ""

    def _source(self, name: str) -> Source:
        if name not in self._sources:
            self._sources[name] = self._source_for(name)
        return self._sources[name]


def _survey_weights(hints: Mapping[str, float], names: Mapping[str, Collection[str]]) -> dict[str, float]:
    """A word that few patterns have says more about one of them."""
    words = {
        name: {plain(word) for word in its_words} | phrases_in(name.removeprefix(PATTERN_PREFIX))
        for name, its_words in names.items()
        if name.startswith(PATTERN_PREFIX)
    }
    spread = Counter(word for its_words in words.values() for word in its_words)
    weights = {}
    for name in names:
        if name in words:
            fit = sum(hints[word] / spread[word] ** 0.5 for word in sorted(words[name] & hints.keys()))
            weights[name] = _WEIGHT_OF_A_PATTERN + _WEIGHT_OF_A_HINTED_PATTERN * min(fit, 2.0)
        else:
            weights[name] = 1 + _WEIGHT_OF_A_NAMED_OP * max(hints.get(plain(one), 0.0) for one in (name, family(name)))
    return weights
