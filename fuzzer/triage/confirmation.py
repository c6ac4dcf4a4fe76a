"""Makes sure that a failure is the case's own, and no effect of a shortcut or of what its process ran before."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from generators.program.traits import TraitsByOp
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import DEATHS, Failure, Symptom
from oracles.stages import Stage

if TYPE_CHECKING:
    from oracles.backends import onnxruntime
else:
    onnxruntime = in_worker("oracles.backends.onnxruntime")

_TRIES = 3
_RERUNS = 4


@dataclass(frozen=True)
class Confirmed:
    failure: Failure  # as the fresh process saw it
    traits: TraitsByOp
    rate: float  # the share of runs in which it showed


def confirm(worker: WorkerClient, case: Case, failure: Failure) -> Confirmed | None:
    """None unless it shows again in a fresh process, through the plain API. For a program, a script or an ONNX file."""
    repeats_itself = failure.stage in (Stage.EXPORT, Stage.CHECK) and failure.symptom not in DEATHS
    for tries in range(1, 2 if repeats_itself else _TRIES + 1):
        with _fresh_worker(worker, case) as fresh:
            judgement = fresh.judge(case, failure.backends, until=failure)
            if again := judgement.like(failure):
                reruns = [_shows_in_a_new_session(fresh, case, again) for _ in range(_reruns(case, again))]
                return Confirmed(again, judgement.traits_of(again), (1 + sum(reruns)) / (tries + len(reruns)))
    return None


@contextmanager
def _fresh_worker(worker: WorkerClient, case: Case) -> Iterator[WorkerClient]:
    if case.subject.program is None:  # a user's model may be too large to hold twice
        worker.runner.retire()
        yield worker
        return
    # To warm a worker up again costs several times as much as the fork.
    with worker.runner.spare() as runner:
        spare = WorkerClient(runner)
        yield spare
        worker.deaths += spare.deaths


def _reruns(case: Case, failure: Failure) -> int:
    """Exports repeat themselves. A runtime that reads stray memory does not."""
    is_cheap = case.subject.program is not None and failure.symptom != Symptom.TIMEOUT
    return _RERUNS if failure.stage == Stage.RUN and is_cheap else 0


def _shows_in_a_new_session(worker: WorkerClient, case: Case, failure: Failure) -> bool:
    """The plain export is used again."""
    worker.attempt(onnxruntime.forget_sessions)
    return worker.judge(case, failure.backends, quick=True, until=failure).like(failure) is not None
