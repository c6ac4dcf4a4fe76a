"""Runs findings' scripts with one release of a package after another. Each release is loaded for all that want it."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from packaging.version import Version

from corpus.findings import Bisection, Finding
from corpus.packages import Package
from fuzzer.bisection import releases
from fuzzer.bisection.narrowing import Mark, Narrowing
from fuzzer.recheck.other_python import FOR_A_MODEL, FOR_AN_EXPORT, OtherPython, ScriptRun
from fuzzer.recheck.replay import ReplayResult
from oracles.cases import BadInput
from oracles.repro.endings import has_met_an_error, knows_its_error
from oracles.results.failures import Symptom

_TRIES_IF_FLAKY = 20
_ERRORS = (Symptom.INVALID_MODEL, Symptom.RUNTIME_ERROR)
_LIKENESS = 0.6  # of two complaints, from which they are taken for one


@dataclass(eq=False)
class Job:
    finding: Finding
    script: str
    control: str = ""  # for a crash or a hang: the same script with a trivial model, which a release must survive
    output_here: str = ""
    skipped: dict[str, str] = field(default_factory=dict)  # releases, each with the reason


@dataclass(frozen=True)
class Answer:
    finding: Finding
    package: str | None
    bisection: Bisection | None = None
    reason: str = ""  # why there is none
    skipped: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Bisector:
    package: Package
    installed: str  # its version here
    cache: Path
    plugins: tuple[str, ...]
    allows: Callable[[str], bool]  # is told of each release that is about to be downloaded, and may object
    update: Callable[[str], None]

    def bisect(self, jobs: Sequence[Job], earlier: Sequence[str]) -> Iterator[Answer]:
        """`earlier` are the releases before the installed one, the oldest first."""
        open_jobs: dict[Job, Narrowing] = {}
        self.update(f"Running the scripts with {self.package.name} {self.installed}…")
        with self._python(jobs) as python:
            for job in jobs:
                run = _run(python, job)
                if run.result == ReplayResult.STILL_FAILING:
                    job.output_here, open_jobs[job] = run.output, Narrowing([*earlier, self.installed])
                else:
                    yield self._no_answer(job, f"its script does not fail here: {run.reason or 'it passes'}")
        while open_jobs:
            wanted = {job: narrowing.next_release() for job, narrowing in open_jobs.items()}
            for job in (job for job, release in wanted.items() if release is None):
                yield self._answer(job, open_jobs.pop(job).answer(self.package.name))
            if release := max(filter(None, wanted.values()), key=Version, default=None):
                batch = [job for job in wanted if wanted[job] == release]
                if not releases.folder_of(self.package, release, self.cache).exists() and not self.allows(release):
                    yield from (self._no_answer(job, f"{release} was not downloaded") for job in open_jobs)
                    return
                for job, mark, reason in self._try(release, batch):
                    open_jobs[job].mark(release, mark)
                    if reason:
                        job.skipped[release] = reason

    def _try(self, release: str, jobs: Sequence[Job]) -> Iterator[tuple[Job, Mark, str]]:
        folder = releases.folder_of(self.package, release, self.cache)
        self.update(f"Trying {self.package.name} {release} on {len(jobs)} of the findings…")
        try:
            if not folder.exists():
                releases.install(self.package, release, folder)
        except releases.NoWheel as error:
            yield from ((job, Mark.SKIPPED, str(error)) for job in jobs)
            return
        with self._python(jobs, folder) as python:
            if problem := self._why_it_is_not_loaded(python, folder):
                yield from ((job, Mark.SKIPPED, problem) for job in jobs)
                return
            for job in jobs:
                yield job, *mark_of(python, job)

    def _python(self, jobs: Sequence[Job], overlay: Path | None = None) -> OtherPython:
        exports = any("torch.onnx.export" in job.script for job in jobs)
        return OtherPython(Path(sys.executable), self.plugins, FOR_AN_EXPORT if exports else FOR_A_MODEL, overlay)

    def _why_it_is_not_loaded(self, python: OtherPython, folder: Path) -> str:
        """Or the installed release would answer in its place."""
        try:
            found = python.environment.folders.get(self.package.module, "")
        except BadInput:
            return "Python dies as it loads the libraries"
        return "" if Path(found).is_relative_to(folder) else f"it has no package {self.package.module}"

    def _answer(self, job: Job, bisection: Bisection) -> Answer:
        return Answer(job.finding, self.package.name, bisection, skipped=job.skipped)

    def _no_answer(self, job: Job, reason: str) -> Answer:
        return Answer(job.finding, self.package.name, reason=reason, skipped=job.skipped)


def mark_of(python: OtherPython, job: Job) -> tuple[Mark, str]:
    """With the reason for a skip."""
    run = _run(python, job)
    if run.result == ReplayResult.FIXED and not has_met_an_error(run.output):
        again = python.runs_afresh(job.finding.symptom, job.script)
        run = next((one for one in again if one.result != ReplayResult.FIXED), run)
    if reason := _why_it_says_nothing(run, job) or _why_the_control_fails(python, run, job):
        return Mark.SKIPPED, reason
    return Mark.GOOD if run.result == ReplayResult.FIXED else Mark.BAD, ""


def _run(python: OtherPython, job: Job) -> ScriptRun:
    for _ in range(1 if job.finding.rate == 1 else _TRIES_IF_FLAKY):
        run = python.run(job.finding.symptom, job.script)
        if run.result != ReplayResult.FIXED:
            break
    return run


def _why_it_says_nothing(run: ScriptRun, job: Job) -> str:
    """An old release refuses what is too new for it. That is neither the bug nor its absence."""
    complaint = _complaint(run.output)
    if run.result == ReplayResult.FIXED:
        return complaint if has_met_an_error(run.output) else ""
    takes_any_error = job.finding.symptom in _ERRORS and not knows_its_error(job.script)
    if run.result == ReplayResult.STILL_FAILING and takes_any_error:
        is_alike = SequenceMatcher(None, complaint, _complaint(job.output_here), autojunk=False).ratio() >= _LIKENESS
        return "" if is_alike else f"it fails in another way: {complaint}"
    return run.reason


def _why_the_control_fails(python: OtherPython, run: ScriptRun, job: Job) -> str:
    """A release that was built for another NumPy may die of any model."""
    if not job.control or run.result != ReplayResult.STILL_FAILING:
        return ""
    is_fine = python.run(job.finding.symptom, job.control).result == ReplayResult.FIXED
    return "" if is_fine else "it does not survive a trivial model either"


def _complaint(output: str) -> str:
    return " ".join(output.rpartition("actual:")[2].split())[:300]
