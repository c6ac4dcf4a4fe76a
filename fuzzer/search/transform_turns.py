"""Which transforms a lane gives each of its models to."""

import random
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fuzzer.search.triage_queue import QueueEntry
from oracles.cases import Step

_EASY_SECONDS = 10.0  # of triage, which no transform is held back for
_SECONDS_PER_TRIAGE = 2.0  # a rough guess


class TransformTurns:
    """An export costs more than most transforms, so each gets every model, unless it takes much of the triage."""

    def __init__(self, options: Mapping[str, Sequence[str]], rng: random.Random) -> None:
        self._options, self._rng = options, rng
        self._seconds = dict.fromkeys(options, 0.0)

    def charge(self, steps: Sequence[Step], seconds: float) -> None:
        for step in steps:
            self._seconds[step.transform] += seconds

    def has(self, steps: Sequence[Step]) -> bool:
        return all(step.transform in self._options for step in steps)

    def plan(self, count: int, opset: int, waiting: Iterable[QueueEntry]) -> list[list[Step]]:
        """For so many programs."""
        backlog = Counter(step.transform for entry in waiting for step in entry.failing.case.steps)
        costs = {
            name: _EASY_SECONDS + spent + backlog[name] * _SECONDS_PER_TRIAGE for name, spent in self._seconds.items()
        }
        usual = statistics.median(costs.values())
        chances = {name: (usual / cost) ** 3 for name, cost in costs.items()}
        return [
            [self._step(name, opset) for name, chance in chances.items() if self._rng.random() < chance]
            for _ in range(count)
        ]

    def _step(self, name: str, opset: int) -> Step:
        """An option that names the model's own opset would change nothing."""
        options = self._options[name]
        return Step(name, self._rng.choice([option for option in options if option != str(opset)] or options))
