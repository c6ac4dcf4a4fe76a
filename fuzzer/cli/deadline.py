"""Bounds work that does not watch the clock, such as loading the libraries or waiting for a cluster."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from fuzzer.workers.system import set_alarm
from oracles.cases import BadInput

_SOONEST_SECONDS = 0.001


class OutOfTime(BaseException):
    """Like an interruption, it may come at any point, and no handler of errors is meant to see it."""


@contextmanager
def deadline(moment: float | None) -> Iterator[None]:
    """Raises `OutOfTime` inside at this `time.monotonic()`, unless `lift_deadline` is called first."""
    try:
        if moment is not None:
            set_alarm(max(moment - time.monotonic(), _SOONEST_SECONDS), _give_up)
        yield
    except OutOfTime:
        raise BadInput("--time ran out before the campaign could start") from None
    finally:
        lift_deadline()


def lift_deadline() -> None:
    set_alarm(0, _give_up)


def _give_up() -> NoReturn:
    raise OutOfTime
