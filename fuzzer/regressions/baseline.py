"""The environment that a change is held against. A warm worker there picks the suspects, and a script convicts them."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path

from corpus.findings import Specimen
from fuzzer.recheck.other_python import OtherPython, ScriptRun
from fuzzer.recheck.replay import ReplayResult
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.foreign import CannotJudge, ForeignWorker
from fuzzer.workers.plugins import is_file
from fuzzer.workers.process import Stopped, WorkerSettings
from oracles.cases import Case
from oracles.results.failures import Judgement, Verdict

_WITNESS = ("onnxruntime",)


class There(StrEnum):
    """What becomes of a case in the baseline."""

    PASSES = "passes"
    REFUSED = "refused"
    FAILS = "fails"
    UNKNOWN = "unknown"


class Baseline:
    def __init__(self, python: Path, settings: WorkerSettings, workers: int, warn: Callable[[str], None]) -> None:
        self.python, self._warn = python, warn
        self.plugins = tuple(filter(is_file, settings.plugins))
        self._stack, self._lock = ExitStack(), threading.Lock()
        self._scripts: dict[Path, OtherPython] = {}
        self.needs_scripts = self._is_closed = False
        self.workers = [self._stack.enter_context(ForeignWorker(python, settings)) for _ in range(workers)]

    def __enter__(self) -> "Baseline":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            self._stack.close()

    def judge(self, slot: int, case: Case, backends: tuple[str, ...], traced: bool) -> Judgement | None:
        """None if the worker cannot tell, so that only a script can."""
        try:
            judgement = self.workers[slot].judge(case, backends, traced)
        except CannotJudge as reason:
            if not self.needs_scripts and not self._is_closed:
                self.needs_scripts = True
                self._warn(f"our worker fails in the baseline ({reason}), so scripts are run there, which is slower")
            return None
        return None if judgement.rejected else judgement

    def ask(self, slot: int, failing: FailingCase, traced: bool) -> There:
        """An export that raises here has not got worse if it gave wrong values there, so a backend always runs."""
        judgement = self.judge(slot, failing.case, failing.failure.backends or _WITNESS, traced)
        if judgement is None:
            return There.UNKNOWN
        if judgement.bugs:
            return There.FAILS
        gaps = [one for one in judgement.failures if one.verdict == Verdict.GAP]
        if failing.failure.verdict == Verdict.GAP:
            return There.FAILS if gaps else There.PASSES
        return There.REFUSED if gaps else There.PASSES

    def runs_there(self, specimen: Specimen, script: str) -> Iterator[ScriptRun]:
        """The first is quick."""
        python = self.scripts_in(self.python)
        yield python.run(specimen.failure.symptom, script)
        yield from python.runs_afresh(specimen.failure.symptom, script)

    def fails_here(self, specimen: Specimen, script: str) -> bool:
        """A backend's script takes its refusal for no answer."""
        result = self.scripts_in(Path(sys.executable)).run(specimen.failure.symptom, script).result
        is_refused = specimen.failure.verdict == Verdict.GAP and result == ReplayResult.COULD_NOT_RUN
        return result == ReplayResult.STILL_FAILING or is_refused

    def get_ready_for_scripts(self) -> None:
        """The libraries load in the background."""
        for python in (self.python, Path(sys.executable)):
            self.scripts_in(python)

    def scripts_in(self, python: Path) -> OtherPython:
        """Started when first needed: most changes break nothing."""
        with self._lock:
            if self._is_closed:
                raise Stopped
            if python not in self._scripts:
                self._scripts[python] = self._stack.enter_context(OtherPython(python, self.plugins))
            return self._scripts[python]
