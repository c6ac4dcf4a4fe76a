"""The two tasks of the search: draw the programs of a plan, and judge them."""

from collections.abc import Sequence

from fuzzer.explorer import Pick
from generators.program import Program
from oracles.cases import Case
from oracles.lab import Lab
from oracles.runner import Died, InternalError
from oracles.verdicts import Judgement


def draw_all(lab: Lab, picks: Sequence[Pick]) -> list[Program | None]:
    return [_draw(lab, pick) for pick in picks]


def judge_all(lab: Lab, cases: Sequence[Case], backends: tuple[str, ...]) -> list[Judgement | InternalError]:
    """An error of ours costs its own case, and not the others."""
    results: list[Judgement | InternalError] = []
    for case in cases:
        try:
            results.append(lab.judge(case, backends, quick=True))
        except InternalError as error:
            results.append(error)
    return results


def _draw(lab: Lab, pick: Pick) -> Program | None:
    try:
        program: Program | None = lab.call("fuzzer.drawing:draw", pick.recipe, pick.seed)
    except Died:  # eager PyTorch is not under test
        return None
    return program
