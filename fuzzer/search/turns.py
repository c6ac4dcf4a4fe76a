"""Whose turn it is, of the ops and patterns that a lane tries."""

import heapq
import random
from collections.abc import Mapping


class Turns:
    """Each waits after its turn, for a time that is the inverse of its weight. All start in a random order."""

    def __init__(self, weights: Mapping[str, float], rng: random.Random) -> None:
        self._weights = weights
        self._due = {name: rng.random() / weight for name, weight in weights.items()}
        self._queue = sorted((due, name) for name, due in self._due.items())

    def take(self) -> str:
        while True:
            due, name = heapq.heappop(self._queue)
            if due == self._due[name]:  # or it has been put off since
                self.put_off(name, 1)
                return name

    def put_off(self, name: str, turns: float) -> None:
        """By so many turns of its own. A turn that came to nothing is given back with -1."""
        self._due[name] += turns / self._weights[name]
        heapq.heappush(self._queue, (self._due[name], name))
