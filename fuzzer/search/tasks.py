"""The tasks of the search: get the programs of a plan, and judge them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fuzzer.search.sources import Proposal
from generators.program.program import Program
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError
from oracles.results.failures import DEATHS, Judgement

T = TypeVar("T")


def programs_for(worker: WorkerClient, proposals: Sequence[Proposal], variants: int) -> list[list[Program]]:
    return [proposal.programs(worker, variants) for proposal in proposals]


def counting_deaths(worker: WorkerClient, task: Callable[[WorkerClient], T]) -> tuple[T, int]:
    """Its result, and how many of the calls that it could do without took the worker down."""
    return task(worker), len(worker.deaths)


@dataclass(frozen=True)
class Judged:
    judgement: Judgement
    is_audited: bool = False  # whether it passed in its batch, and this is what the plain way says


def judge_all(
    worker: WorkerClient, cases: Sequence[Case], backends: tuple[str, ...], together: bool, audit: Collection[int] = ()
) -> list[Judged | InternalError]:
    """Those at the positions in `audit` are judged again the plain way if they pass.

    An error of ours costs its own case, and not the others.
    """
    results: list[Judged | InternalError] = []
    is_warm = False
    for index, case in enumerate(cases):
        try:
            if together and not is_warm:
                is_warm = True
                worker.export_ahead(cases[index:])
            judgement = worker.judge(case, backends, quick=True)
            is_audited = index in audit and not judgement.failures and not judgement.rejected
            if is_audited:
                judgement = worker.judge(case, backends)
            results.append(Judged(judgement, is_audited))
            is_warm = not any(bug.symptom in DEATHS for bug in judgement.bugs)  # the exports die with their worker
        except InternalError as error:
            results.append(error)
    return results
