"""Excuses the bugs that a model has in another environment too."""

from dataclasses import dataclass, replace
from pathlib import Path

from corpus.findings import Specimen
from fuzzer.models.checked import Checked, Excused, Problem
from fuzzer.recheck.other_python import OtherPython
from fuzzer.recheck.replay import ReplayResult
from fuzzer.recheck.report_building import repro_of
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import Verdict
from oracles.results.repro import Start


@dataclass(frozen=True)
class Baseline:
    other: OtherPython
    plugins: tuple[str, ...]  # their file names

    def excuse(self, worker: WorkerClient, checked: Checked) -> Checked:
        problems, warnings = list(checked.problems), list(checked.warnings)
        for index, problem in enumerate(problems):
            try:
                if problem.verdict == Verdict.BUG and self._is_there(worker, problem):
                    problems[index] = replace(problem, excused=Excused.BASELINE)
            except BadInput as reason:
                warnings.append(f"{problem.id} cannot be tried with {self.other.python}: {reason}")
        return replace(checked, problems=tuple(problems), warnings=tuple(warnings))

    def _is_there(self, worker: WorkerClient, problem: Problem) -> bool:
        """The whole model may fail there for another reason, and a piece may fail there and do the model no harm."""
        both = [problem.specimen] if problem.specimen == problem.whole else [problem.specimen, problem.whole]
        return all(self._fails_there(worker, specimen) for specimen in both)

    def _fails_there(self, worker: WorkerClient, specimen: Specimen) -> bool:
        script = repro_of(worker, specimen, self.plugins, Start.SUBJECT).script
        if users_file := specimen.case.subject.script:
            script = f"import os\nos.chdir({str(Path(users_file).parent)!r})\n{script}"
        run = self.other.run(specimen.failure.symptom, script)
        if run.result == ReplayResult.COULD_NOT_RUN:
            raise BadInput(f"its script does not run there: {run.reason}")
        return run.result == ReplayResult.STILL_FAILING
