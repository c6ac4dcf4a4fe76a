"""How a lane spends an op's programs: on what people write first, on the corners later."""

import random
from collections import Counter
from dataclasses import dataclass

from corpus.findings import Outcome

_EVERYDAY_WEIGHTS = {"float32": 16.0, "int64": 2.0, "float16": 1.5, "int32": 0.7, "bool": 0.7}
_WEIGHT_OF_ANOTHER = 0.05
_WEIGHT_IF_BARREN = 0.001


@dataclass(frozen=True)
class Manner:
    ordinary_first: int  # programs of each op, before its first corner
    ordinary_share: float  # after those
    weight_of_real_ops: float  # of those that real architectures use, beside 1 for the others
    weight_of_rare_dtypes: float = 1.0  # in the corners, where a bug is of low impact
    weight_of_patterns: float = 3.0  # a pattern has more forms than an op


BROAD, AIMED = Manner(1, 0.4, 2), Manner(16, 0.7, 8)
NEAR_A_CHANGE = Manner(1, 0.6, 1, 0.5)
THRIFTY = Manner(1, 0.4, 3, 0.25)  # where programs are dear, and an everyday bug would be of high impact
EVERYDAY = Manner(1, 0.75, 3, 0.25, 10)  # for transforms, which mostly rewrite chains of nodes in float32


class Aim:
    """It does not turn away from an everyday dtype that fails: a second bug there matters the most."""

    def __init__(self, dtypes: tuple[str, ...], manner: Manner, rng: random.Random) -> None:
        self._dtypes, self._manner, self._rng = dtypes, manner, rng
        self._turns: Counter[str] = Counter()
        self._is_accepted: dict[tuple[str, str], bool] = {}

    def is_new(self, op: str) -> bool:
        return self._turns[op] < self._manner.ordinary_first

    def ordinary_dtype(self, op: str) -> str | None:
        """For the op's next program, or None if that is free to go into the corners."""
        is_new = self.is_new(op)
        self._turns[op] += 1
        if not is_new and self._rng.random() > self._manner.ordinary_share:
            return None
        weights = {dtype: self._weight(op, dtype) for dtype in self._dtypes}
        if is_new:
            return max(weights, key=weights.__getitem__)
        return self._rng.choices(self._dtypes, list(weights.values()))[0]

    def weight_in_a_corner(self, dtype: str) -> float:
        return 1.0 if dtype in _EVERYDAY_WEIGHTS else self._manner.weight_of_rare_dtypes

    def learn(self, op: str, dtype: str, outcome: Outcome) -> None:
        self._is_accepted[op, dtype] = self._is_accepted.get((op, dtype), False) or outcome != Outcome.BARREN
        if outcome == Outcome.BARREN:
            self._turns[op] -= 1

    def skip_ahead(self, op: str, turns: int) -> None:
        """By those that earlier campaigns have taken, or back by one that came to nothing."""
        self._turns[op] += turns

    def _weight(self, op: str, dtype: str) -> float:
        if not self._is_accepted.get((op, dtype), True):
            return _WEIGHT_IF_BARREN
        return _EVERYDAY_WEIGHTS.get(dtype, _WEIGHT_OF_ANOTHER)
