"""`--fix`: from the problems of a user's model to workarounds that have been seen to work."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.models.checked import Checked, Problem
from fuzzer.models.fix_results import SessionOption, TransformCall, Workarounds
from fuzzer.models.fix_search import CureSearch, Standard
from fuzzer.models.fix_writing import ExportWriter, NotWritten
from fuzzer.models.input_search import Budget
from fuzzer.workers.toolchain import Toolchain
from oracles.cases import BadInput, Case, Script
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.blame import Pass, optimizer_of
from oracles.results.failures import Verdict
from oracles.workarounds.cures import cured

if TYPE_CHECKING:
    from oracles.blame import experiments
    from oracles.pipeline import implied_steps
else:
    experiments = in_worker("oracles.blame.experiments")
    implied_steps = in_worker("oracles.pipeline.implied_steps")

_MOST_NEAR_MISSES = 2  # then it is the script that does not repeat itself, whatever the cure


@dataclass(frozen=True)
class Fixer:
    toolchain: Toolchain
    budget: Budget  # for the search that a workaround must pass
    writer: ExportWriter

    def fix(self, worker: WorkerClient, checked: Checked) -> Checked:
        problems = [problem for problem in checked.problems if problem.verdict != Verdict.UNSPECIFIED]
        if checked.case is None or not problems:
            return checked
        standard = Standard(
            self.toolchain.names,
            tuple(dict.fromkeys(filter(None, (problem.whole.case.inputs for problem in problems)))),
            self.budget,
            frozenset(problem.whole.failure.kind for problem in checked.problems if problem not in problems),
            frozenset(checked.caveats),
        )
        try:
            option = _session_option(worker, checked.case, problems, standard)
            call = _transform_call(worker, checked.case, problems, standard)
            found = self._export(worker, checked.case, problems, standard)
        except (BadInput, Died) as error:  # the verdict stands all the same
            return replace(checked, warnings=(*checked.warnings, f"--fix has given up: {error}"))
        return replace(checked, workarounds=replace(found, session_option=option, transform_call=call))

    def _export(self, worker: WorkerClient, case: Case, problems: Sequence[Problem], standard: Standard) -> Workarounds:
        if not isinstance(case.subject, Script):
            return Workarounds()
        worker.runner.retire()  # the script has been run in it
        near_misses = []
        with tempfile.TemporaryDirectory() as scratch:
            search = CureSearch(worker, self.toolchain, case, standard, Path(scratch))
            for cures in search.passing(problems):
                try:
                    return Workarounds(self.writer.write(worker, cured(case, cures), standard))
                except NotWritten as reason:
                    near_misses.append(f"An export {', and '.join(map(str, cures))} passes, but {reason}.")
                if len(near_misses) == _MOST_NEAR_MISSES:
                    break
        return Workarounds(tried=search.tried, near_misses=tuple(near_misses))


def _transform_call(
    worker: WorkerClient, case: Case, problems: Sequence[Problem], standard: Standard
) -> TransformCall | None:
    """Only if every fault is in one transform. A script gets the same in its export.py."""
    blames = [problem.specimen.blame for problem in problems]
    for position, step in enumerate(case.steps if not isinstance(case.subject, Script) else ()):
        project = worker.call(experiments.describe_transform, step).project
        if any(blame.project != project for blame in blames):
            continue
        for name in dict.fromkeys(blame.site.name for blame in blames if isinstance(blame.site, Pass)):
            way = case.skipping(position, name)
            if judged := standard.hold(worker, way).inputs_judged:
                return TransformCall(str(step), name, worker.call(experiments.script_of_step, way, position), judged)
    return None


def _session_option(
    worker: WorkerClient, case: Case, problems: Sequence[Problem], standard: Standard
) -> SessionOption | None:
    """Only if every fault is in one backend's optimizer: without the guilty pass, or else without any."""
    backend, blames = problems[0].whole.failure.backend, [problem.specimen.blame for problem in problems]
    if any(blame.project != optimizer_of(backend) for blame in blames):
        return None
    whole = worker.call(implied_steps.spell_out, case, backend)
    last = len(whole.steps) - 1
    ways = {blame.site.name: whole.skipping(last, blame.site.name) for blame in blames if isinstance(blame.site, Pass)}
    for skipped_pass, way in (ways | {"": whole.without(last)}).items():
        if judged := replace(standard, backends=(backend,)).hold(worker, way).inputs_judged:
            return SessionOption(worker.call(experiments.option_without, backend, skipped_pass), judged)
    return None
