"""The tasks of the search: get the programs of a plan, and judge them."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from fuzzer.search.sources import Proposal
from generators.program.program import Program
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError
from oracles.results.failures import Judgement

T = TypeVar("T")


def programs_for(worker: WorkerClient, proposals: Sequence[Proposal]) -> list[Program | None]:
    return [proposal.draw(worker) for proposal in proposals]


def counting_deaths(worker: WorkerClient, task: Callable[[WorkerClient], T]) -> tuple[T, int]:
    """Its result, and how many of the calls that it could do without took the worker down."""
    return task(worker), len(worker.deaths)


@dataclass(frozen=True)
class Judged:
    judgement: Judgement
    seconds: float
    is_audited: bool = False  # whether it passed without its capture, and this is what it does with it


def judge_all(
    worker: WorkerClient, cases: Sequence[Case], backends: tuple[str, ...], audit: Collection[int] = ()
) -> list[Judged | InternalError]:
    """Those at the positions in `audit` go through the real capture too, if they pass without it.

    An error of ours costs its own case, and not the others.
    """
    results: list[Judged | InternalError] = []
    for index, case in enumerate(cases):
        started = time.monotonic()
        try:
            judgement = worker.explore(case, backends)
            seconds = time.monotonic() - started
            is_audited = index in audit and not judgement.failures and not judgement.rejected
            if is_audited:
                judgement = replace(worker.judge(case, backends, quick=True), reached=judgement.reached)
            results.append(Judged(judgement, seconds, is_audited))
        except InternalError as error:
            results.append(error)
    return results
