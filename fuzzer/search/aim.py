"""How a campaign that is aimed at a few ops spends its programs: on what people write first, on the corners later."""

import random
from collections import Counter

from corpus.findings import Outcome

_ORDINARY_FIRST = 16  # programs of each op, before the first corner
_ORDINARY_SHARE = 0.7  # after those
_EVERYDAY_WEIGHTS = {"float32": 16.0, "int64": 2.0, "float16": 1.5, "int32": 0.7, "bool": 0.7}
_WEIGHT_OF_ANOTHER = 0.05
_WEIGHT_IF_BARREN = 0.001


class Aim:
    """Unlike a broad search, it does not turn away from a dtype that fails: a second bug there matters the most."""

    def __init__(self, dtypes: tuple[str, ...], rng: random.Random) -> None:
        self._dtypes, self._rng = dtypes, rng
        self._turns: Counter[str] = Counter()
        self._is_accepted: dict[tuple[str, str], bool] = {}

    def is_new(self, op: str) -> bool:
        return self._turns[op] < _ORDINARY_FIRST

    def ordinary_dtype(self, op: str) -> str | None:
        """For the op's next program, or None if that is free to go into the corners."""
        is_new = self.is_new(op)
        self._turns[op] += 1
        if not is_new and self._rng.random() > _ORDINARY_SHARE:
            return None
        weights = {dtype: self._weight(op, dtype) for dtype in self._dtypes}
        if is_new:
            return max(weights, key=weights.__getitem__)
        return self._rng.choices(self._dtypes, list(weights.values()))[0]

    def learn(self, op: str, dtype: str, outcome: Outcome) -> None:
        self._is_accepted[op, dtype] = self._is_accepted.get((op, dtype), False) or outcome != Outcome.BARREN
        if outcome == Outcome.BARREN:
            self._turns[op] -= 1

    def _weight(self, op: str, dtype: str) -> float:
        if not self._is_accepted.get((op, dtype), True):
            return _WEIGHT_IF_BARREN
        return _EVERYDAY_WEIGHTS.get(dtype, _WEIGHT_OF_ANOTHER)
