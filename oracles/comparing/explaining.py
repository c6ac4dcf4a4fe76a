"""Which of an output's errors the noise of a file's own precision explains.

Each error is counted in standard deviations of the noise at its element. No element may lie far out, and together they
may lie no further out than noise does: that second test finds a small fault that touches everything.
"""

from collections.abc import Sequence

import numpy as np

from generators.program.values import is_float
from oracles.checks.tolerance import distance
from oracles.comparing.dither import TURNS
from oracles.comparing.noise import Source

_FAR_OUT = 6.0
_TOGETHER = 1.4
_LUCK = 3.5  # more for errors that vary together, over the root of how many independent ones they amount to
_EXAGGERATION = 4
_FIRST_TURNS = 3  # enough to clear most outputs
_MASKS, _MASKS_IN_FLOAT16 = 1e9, 1e4  # converters clamp the one to the other, or to 65504


def unexplained(sources: Sequence[Source], expected: np.ndarray, actual: np.ndarray, clips: bool) -> np.ndarray:
    """A mask of elements. `clips` allows for what the file's quantizers clip, too.

    Further runs are made only while something is left.
    """
    gap = gap_between(expected, actual)
    if not gap.any() or any(source.noise.plain[source.output].shape != gap.shape for source in sources):
        return np.asarray(gap > 0)

    def moves(turns: int = TURNS, by_value: bool = False, steps: int = 1) -> np.ndarray:
        each = [list(map(source.move, source.noise.runs(turns, by_value, steps))) for source in sources]
        return np.asarray(np.sum(each, axis=0))

    deviation, limit = np.zeros(gap.shape), _TOGETHER
    if is_float(expected):
        if not (wrong := _beyond(gap, _deviation(moves(_FIRST_TURNS)), limit)).any():
            return wrong
        for by_value in (False, True):
            seen = moves(by_value=by_value)
            deviation = np.maximum(deviation, _deviation(seen))
            limit = max(limit, _TOGETHER + _LUCK / np.sqrt(_independent(seen, deviation)))
            if not (wrong := _beyond(gap, deviation, limit)).any():
                return wrong
    clipped = np.sum([np.abs(source.move(source.noise.clipping[1])) for source in sources], axis=0) * clips
    if is_float(expected):
        # Clipping has been measured and not drawn, so it gets no allowance for luck.
        deviation = np.sqrt(deviation**2 + (_TOGETHER / limit) ** 2 * (clipped**2 + np.mean(clipped**2)))
    # At an argmax, a threshold or the flank of a softmax, a little more noise has far more effect.
    furthest = np.maximum(np.abs(moves(steps=_EXAGGERATION)).max(axis=0), clipped)
    jumps = furthest > _FAR_OUT * _EXAGGERATION * deviation
    is_in_reach = gap <= 1.5 * furthest if is_float(expected) else jumps
    return _beyond(np.where(jumps & is_in_reach, 0, gap), deviation, limit, is_in_reach)


def gap_between(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Infinite where only one is finite. A mask is as good as another."""
    if not is_float(expected):
        return distance(expected, actual)
    wanted, got = expected.astype(np.float64), actual.astype(np.float64)
    return np.where((wanted <= -_MASKS) & (got <= -_MASKS_IN_FLOAT16), 0, distance(wanted, got))


def relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """The root mean square of the difference, over that of the expected values."""
    wanted = expected.astype(np.float64)
    gap, counted = gap_between(wanted, actual.astype(np.float64)), np.isfinite(wanted) & (wanted > -_MASKS)
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(gap.ravel()) / np.linalg.norm(wanted[counted])) if gap.any() else 0.0


def _beyond(gap: np.ndarray, deviation: np.ndarray, limit: float, is_in_reach: np.ndarray | bool = False) -> np.ndarray:
    with np.errstate(all="ignore"):
        scores = np.where(gap == 0, 0, gap / deviation)
    wrong = (scores > _FAR_OUT) & ~np.asarray(is_in_reach)
    if np.sqrt(np.mean(np.minimum(scores, _FAR_OUT) ** 2)) > limit and deviation.any():
        wrong = wrong | (scores > limit)
    return np.asarray(wrong)


def _deviation(moves: np.ndarray) -> np.ndarray:
    """No less than the usual one, since so few runs miss much at single elements."""
    own = np.sqrt(np.mean(moves**2, axis=0))
    return np.maximum(own, np.median(own[own > 0]) if own.any() else 0)


def _independent(moves: np.ndarray, deviation: np.ndarray) -> float:
    """Runs that have few ways to differ are much alike."""
    if not deviation.any():
        return 1.0
    scores = (moves / deviation).reshape(len(moves), -1)
    differences = scores[::2] - scores[1::2]  # without what all runs share: the plain run's own rounding
    products = differences @ differences.T
    across = np.mean(products[~np.eye(len(products), dtype=bool)] ** 2)
    count = np.mean(np.diag(products)) ** 2 / across if across else 1.0
    return float(np.clip(count, 1, deviation.size))
