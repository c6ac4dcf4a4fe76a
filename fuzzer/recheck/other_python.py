"""Runs findings' scripts in another Python environment, which need not have this package."""

import contextlib
import inspect
import json
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from corpus.findings import Finding
from corpus.packages import PACKAGES
from corpus.paths import without_paths
from corpus.store.corpus import Corpus
from corpus.store.database import ReadOnly
from fuzzer.recheck import script_runner
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.recheck.replay import NOT_RECORDED, ReplayResult
from fuzzer.recheck.report_building import reports
from fuzzer.workers.plugins import is_file
from fuzzer.workers.pool import Pool
from fuzzer.workers.system import describe_exit, may_be_from_outside
from oracles import messages
from oracles.cases import BadInput
from oracles.results.failures import Symptom

MODULES = {package.name: package.module for package in PACKAGES}
FOR_A_MODEL = ("onnx", "onnxruntime")
FOR_AN_EXPORT = (
    *FOR_A_MODEL,
    *("torch", "torch._dynamo", "onnxscript", "onnxscript.optimizer", "onnxscript.function_libs.torch_lib.ops"),
    "torch.onnx._internal.exporter._compat",
)
_FRESH_RUNS = 4
_KILLS = 3  # after which a script is taken to bring them about itself


@dataclass(frozen=True)
class ScriptRun:
    result: ReplayResult
    reason: str = ""  # why it could not run, or how it has changed
    output: str = ""


@dataclass(frozen=True)
class Environment:
    versions: Mapping[str, str]  # by package
    folders: Mapping[str, str]  # by module


def this_environment() -> Environment:
    return Environment(script_runner.versions(MODULES), script_runner.folders(MODULES))


def environment_of(python: Path) -> Environment:
    """Quick, since no library is loaded."""
    with OtherPython(python, ahead=()) as other:
        return other.environment


class OtherPython:
    """It loads its libraries in the background, and runs one script at a time."""

    def __init__(
        self,
        python: Path,
        plugins: Sequence[str] = (),
        ahead: Sequence[str] = FOR_AN_EXPORT,
        overlay: Path | None = None,
    ) -> None:
        """The modules `ahead` are imported once. The packages in the folder `overlay` hide the environment's own."""
        self.python, self.plugins = python, tuple(filter(is_file, plugins))
        self._ahead, self._overlay = ahead, overlay
        self._folder = tempfile.TemporaryDirectory()
        self._one_at_a_time = threading.RLock()
        self._environment: Environment | None = None
        self._launch()

    def __enter__(self) -> "OtherPython":
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._folder.cleanup()

    def require_a_start(self) -> Environment:
        """Raises `BadInput` if it is no Python."""
        with self._one_at_a_time:
            self._environment = self._environment or self._await_its_start()
            return self._environment

    @property
    def environment(self) -> Environment:
        return self._environment or self.require_a_start()

    def run(self, symptom: Symptom, script: str) -> ScriptRun:
        path = Path(self._folder.name, "repro.py")
        with self._one_at_a_time:
            self.require_a_start()
            path.write_text(script, encoding="utf-8")
            for _ in range(_KILLS):
                status = self._status_of(path)
                if status is not None and not may_be_from_outside(status):
                    break
            if status is None:
                return ScriptRun(ReplayResult.COULD_NOT_RUN, "the Python itself keeps dying")
            output = path.with_name(script_runner.OUTPUT).read_text("utf-8", errors="replace")
        return _run_with(status, symptom, output)

    def runs_afresh(self, symptom: Symptom, script: str) -> Iterator[ScriptRun]:
        """Each in a new Python. Forks share their addresses, on which a bug may hang, as in the order of a set."""
        for _ in range(_FRESH_RUNS):
            with OtherPython(self.python, self.plugins, (), self._overlay) as fresh:
                yield fresh.run(symptom, script)

    def _launch(self) -> None:
        # Not resolved: a virtual environment's Python is a link.
        command = [str(self.python.absolute()), "-c", inspect.getsource(script_runner)]
        command.append(json.dumps([MODULES, self._ahead]))
        variables = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        if self._overlay:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self._overlay), os.getenv("PYTHONPATH")]))
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True, cwd=self._folder.name, env=variables
            )
        except OSError as error:
            raise BadInput(f"cannot start {self.python}: {error.strerror}") from error

    def _await_its_start(self) -> Environment:
        for _ in range(_KILLS):
            answer = self._answer()
            with contextlib.suppress(ValueError, TypeError):
                return Environment(*map(dict, json.loads(answer)))
            if not answer and self._process.wait() == script_runner.SPOILED:
                self._ahead = ()
            elif answer or not may_be_from_outside(self._process.wait()):
                break
            self._end()
            self._launch()
        raise BadInput(f"{self.python} does not behave as Python 3.9 or later does, or dies as it loads the libraries")

    def _end(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _status_of(self, script: Path) -> int | None:
        """None if the Python itself has died. It is then started again."""
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([os.fspath(script), *self.plugins]), file=self._process.stdin, flush=True)
        if answer := self._answer():
            return int(answer)
        self._end()
        self._launch()
        self._await_its_start()
        return None

    def _answer(self) -> str:
        assert self._process.stdout is not None
        return str(self._process.stdout.readline())


def _run_with(status: int, symptom: Symptom, output: str) -> ScriptRun:
    if status in (0, 1):
        return ScriptRun(ReplayResult.STILL_FAILING if status else ReplayResult.FIXED, "", output)
    if status < 0 or status > 255:  # Windows has no signals: a crash shows as a large exit status
        if symptom == Symptom.CRASH:
            return ScriptRun(ReplayResult.STILL_FAILING, "", output)
        return ScriptRun(ReplayResult.CHANGED, f"it dies of {describe_exit(status)}", output)
    if status == script_runner.TIMED_OUT:
        return ScriptRun(ReplayResult.COULD_NOT_RUN, f"no answer within {script_runner.SECONDS} s", output)
    return ScriptRun(ReplayResult.COULD_NOT_RUN, _first_error(output) or describe_exit(status), output)


def _first_error(output: str) -> str:
    """Of a chain of exceptions, the first is the cause."""
    lines = output.partition("Traceback (most recent call last):\n")[2].splitlines()
    line = next((line for line in lines if line[:1].strip()), output.strip().rpartition("\n")[2])
    return messages.first_line(without_paths(re.sub(r"^(\w+\.)+(?=\w+: )", "", line)))


def compare(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], user_files: UserFiles, others: Sequence[OtherPython]
) -> Iterator[tuple[Finding, list[ScriptRun]]]:
    """Each finding's result in each environment. It goes into its history, and leaves its status alone."""
    if not others:
        return
    for finding, report in reports(corpus, pool, findings, user_files, with_extent=False):
        if isinstance(report, BadInput):
            runs = [ScriptRun(ReplayResult.COULD_NOT_RUN, f"no script can be written: {report}") for _ in others]
        elif isinstance(report, BaseException):
            raise report
        else:
            runs = [other.run(finding.symptom, report.repro.script) for other in others]
        try:
            for other, run in zip(others, runs, strict=True):
                corpus.record_replay(finding.id, corpus.environment(other.environment.versions), run.result, run.reason)
        except ReadOnly:
            corpus.warn_once(NOT_RECORDED)
        yield finding, runs
