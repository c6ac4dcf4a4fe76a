"""Picks what a campaign checks a second time, to measure what its shortcuts hide."""

import math
import random

_KNOWN_FIRST_SHARE, _KNOWN_SCALE = 0.1, 50
_AUDIT_FIRST_SHARE, _AUDIT_SCALE = 0.05, 2000


class DecayingSample:
    """Sees nothing of what it picks from, so no kind of failure is more likely to be in it than another.

    After n items, the share that it takes is `first_share / sqrt(1 + n / scale)`: a long campaign spends ever less of
    its time on it, and never stops.
    """

    def __init__(self, rng: random.Random, first_share: float, scale: int) -> None:
        self._rng, self._first_share, self._scale = rng, first_share, scale
        self._offered = 0

    def takes_the_next(self) -> bool:
        share = self._first_share / math.sqrt(1 + self._offered / self._scale)
        self._offered += 1
        return self._rng.random() < share


def of_known_failures(seed: int) -> DecayingSample:
    return DecayingSample(random.Random(f"{seed} known"), _KNOWN_FIRST_SHARE, _KNOWN_SCALE)


def of_screened_cases(seed: int) -> DecayingSample:
    return DecayingSample(random.Random(f"{seed} audit"), _AUDIT_FIRST_SHARE, _AUDIT_SCALE)
