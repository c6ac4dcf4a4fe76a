"""The two tasks of the search: draw the programs of a plan, and judge them."""

from collections.abc import Sequence

from fuzzer.search.fresh_programs import Pick
from generators.program.model import Program
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, InternalError
from oracles.results.failures import DEATHS, Judgement


def draw_all(worker: WorkerClient, picks: Sequence[Pick], variants: int) -> list[list[Program]]:
    """Up to so many programs for each pick."""
    return [_draw(worker, pick, variants) for pick in picks]


def judge_all(
    worker: WorkerClient, cases: Sequence[Case], backends: tuple[str, ...], together: bool
) -> list[Judgement | InternalError]:
    """An error of ours costs its own case, and not the others."""
    results: list[Judgement | InternalError] = []
    is_warm = False
    for index, case in enumerate(cases):
        try:
            if together and not is_warm:
                is_warm = True
                worker.export_ahead(cases[index:])
            results.append(judgement := worker.judge(case, backends, quick=True))
            is_warm = not any(bug.symptom in DEATHS for bug in judgement.bugs)  # the exports die with their worker
        except InternalError as error:
            results.append(error)
    return results


def _draw(worker: WorkerClient, pick: Pick, variants: int) -> list[Program]:
    try:
        programs: list[Program] = worker.call("fuzzer.search.drawing:draw", pick.recipe, pick.seed, variants)
    except Died:  # eager PyTorch is not under test
        return []
    return programs
