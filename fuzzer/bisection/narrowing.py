"""Which release to try next for one finding, and what the tries add up to."""

from collections.abc import Sequence
from enum import Enum, auto

from corpus.findings import Bisection

_SKIPS_IN_A_ROW = 3  # after which no older release is taken to run it either


class Mark(Enum):
    GOOD = auto()
    BAD = auto()
    SKIPPED = auto()


class Narrowing:
    """It steps back in growing strides, and then halves. A bug that has come and gone is mostly found at its return."""

    def __init__(self, releases: Sequence[str]) -> None:
        """The oldest first. The last is known to be bad."""
        self._releases = releases
        self._marks = {len(releases) - 1: Mark.BAD}

    def mark(self, release: str, mark: Mark) -> None:
        self._marks[self._releases.index(release)] = mark

    def next_release(self) -> str | None:
        good, bad = self._ends()
        untried = [index for index in range(0 if good is None else good + 1, bad) if index not in self._marks]
        if not untried:
            return None
        nearest_below = max((index for index in self._marks if index < untried[-1]), default=None)
        skips = bad - 1 - untried[-1]
        if good is None and skips >= _SKIPS_IN_A_ROW:
            return None
        if skips:  # the release next to one that cannot run it is the likeliest to
            return self._releases[untried[-1]]
        if nearest_below is None:
            return self._releases[max(2 * bad - len(self._releases), 0)]
        return self._releases[(nearest_below + bad) // 2]

    def answer(self, package: str) -> Bisection:
        good, bad = self._ends()
        if good is None:
            return Bisection(package, None, self._releases[bad])
        return Bisection(package, self._releases[good], self._releases[bad], tuple(self._releases[good + 1 : bad]))

    def _ends(self) -> tuple[int | None, int]:
        good = max((index for index, mark in self._marks.items() if mark == Mark.GOOD), default=None)
        return good, min(
            index for index, mark in self._marks.items() if mark == Mark.BAD and (good is None or index > good)
        )
