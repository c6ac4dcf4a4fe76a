"""The tasks of the search: get the programs of a plan, and judge them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from fuzzer.search.sources import Proposal
from generators.program.program import Program
from oracles.cases import Case, Step
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError
from oracles.results.failures import Judgement, Verdict
from oracles.results.reach import Watch

T = TypeVar("T")


def programs_for(worker: WorkerClient, proposals: Sequence[Proposal]) -> list[Program | None]:
    return [proposal.draw(worker) for proposal in proposals]


def counting_deaths(worker: WorkerClient, task: Callable[[WorkerClient], T]) -> tuple[T, int]:
    """Its result, and how many of the calls that it could do without took the worker down."""
    return task(worker), len(worker.deaths)


@dataclass(frozen=True)
class ToJudge:
    case: Case
    is_audited: bool = False  # whether it is to go through the real capture too, if it passes without it
    steps: Sequence[Step] = ()  # each is given its model, if that is right


@dataclass(frozen=True)
class Judged:
    judgement: Judgement
    seconds: float
    is_audited: bool = False  # whether it passed without its capture, and this is what it does with it
    transformed: Sequence[tuple[Case, Judgement]] = ()


def judge_all(
    worker: WorkerClient, orders: Sequence[ToJudge], backends: tuple[str, ...], watch: Watch = ()
) -> list[Judged | InternalError]:
    """An error of ours costs its own case, and not the others."""
    results: list[Judged | InternalError] = []
    for order in orders:
        try:
            results.append(_judge(worker, order, backends, watch))
        except InternalError as error:
            results.append(error)
    return results


def _judge(worker: WorkerClient, order: ToJudge, backends: tuple[str, ...], watch: Watch) -> Judged:
    started = time.monotonic()
    judgement = worker.explore(order.case, backends, watch)
    is_right = not judgement.rejected and all(one.verdict == Verdict.UNSPECIFIED for one in judgement.failures)
    cases = [replace(order.case, steps=(step,)) for step in order.steps if is_right]
    transformed = [(case, worker.explore(case, backends, watch)) for case in cases]
    seconds = time.monotonic() - started
    is_audited = order.is_audited and is_right and not judgement.failures
    if is_audited:
        judgement = replace(worker.judge(order.case, backends, quick=True), reached=judgement.reached)
    return Judged(judgement, seconds, is_audited, transformed)
