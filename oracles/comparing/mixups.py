"""Slips of a whole export, for which the first node that differs is innocent."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from oracles.backends.base import Failed, Refused
from oracles.backends.registry import FAST_WITNESS
from oracles.comparing.explaining import relative_error
from oracles.comparing.trial import Trial
from oracles.subjects.opinions import outputs_of

_MOST_PAIRS = 10
_FAR_CLOSER = 20
_UNRELATED = 0.5


def mixups(trial: Trial, output: int, weights: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Each in a sentence. `weights` are the original's."""
    model, expected = trial.stepper().model, trial.expected[output]
    with suppress(Refused, Failed):
        plain = outputs_of(FAST_WITNESS, model, trial.feeds)
        near = _error(expected, plain[output]) / _FAR_CLOSER
        for name, other in zip(trial.names, plain, strict=True):
            if _error(expected, other) < near:
                yield f"What is expected of the output {trial.names[output]!r} comes out as {name!r}."
        for one, another in itertools.islice(_exchangeable(trial.feeds), _MOST_PAIRS):
            feeds = {**trial.feeds, one: trial.feeds[another], another: trial.feeds[one]}
            with suppress(Refused, Failed):  # as for ids that are no mask
                if _error(expected, outputs_of(FAST_WITNESS, model, feeds)[output]) < near:
                    yield f"It agrees if the inputs {one!r} and {another!r} change places."
    ours = trial.stepper().constants
    errors = [_error(theirs, ours[name]) for name, theirs in weights.items() if name in ours and _is_drawn(theirs)]
    if len(errors) > 1 and min(errors) > _UNRELATED:
        yield "Each weight that both name alike is another altogether: is the original built with the same weights?"


def _exchangeable(feeds: Mapping[str, np.ndarray]) -> Iterator[Sequence[str]]:
    for one, another in itertools.combinations(feeds, 2):
        if (feeds[one].shape, feeds[one].dtype) == (feeds[another].shape, feeds[another].dtype):
            yield one, another


def _is_drawn(weight: np.ndarray) -> bool:
    """Ones and zeros are the same in any untrained model."""
    return weight.size > 1 and bool(weight.min() != weight.max())


def _error(expected: np.ndarray, actual: np.ndarray) -> float:
    return relative_error(expected, actual) if expected.shape == actual.shape else np.inf
