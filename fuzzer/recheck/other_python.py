"""Runs findings' scripts in another Python environment, which need not have this package."""

import contextlib
import inspect
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from corpus.findings import Finding
from corpus.store.corpus import Corpus
from corpus.store.database import ReadOnly
from fuzzer.recheck import script_runner
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.recheck.replay import NOT_RECORDED, ReplayResult
from fuzzer.recheck.report_building import reports
from fuzzer.workers.plugins import is_file
from fuzzer.workers.pool import Pool
from fuzzer.workers.system import may_be_from_outside
from oracles.cases import BadInput
from oracles.results.failures import Symptom

_KILLS = 3  # after which a script is taken to bring them about itself


class OtherPython:
    def __init__(self, python: Path, plugins: Sequence[str] = ()) -> None:
        self.python, self._plugins = python, [plugin for plugin in plugins if is_file(plugin)]
        self._folder = tempfile.TemporaryDirectory()
        self.versions = self._start()

    def __enter__(self) -> "OtherPython":
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._folder.cleanup()

    def run(self, symptom: Symptom, script: str) -> ReplayResult:
        path = Path(self._folder.name, "repro.py")
        path.write_text(script, encoding="utf-8")
        for _ in range(_KILLS):
            status = self._status_of(path)
            if status is not None and not may_be_from_outside(status):
                break
        if status is None:
            return ReplayResult.COULD_NOT_RUN
        # Windows has no signals: a crash shows as a large exit status.
        if status < 0 or status > 255:
            return ReplayResult.STILL_FAILING if symptom == Symptom.CRASH else ReplayResult.CHANGED
        return {0: ReplayResult.FIXED, 1: ReplayResult.STILL_FAILING}.get(status, ReplayResult.COULD_NOT_RUN)

    def _start(self) -> dict[str, str]:
        # Not resolved: a virtual environment's Python is a link.
        command = [str(self.python.absolute()), "-c", inspect.getsource(script_runner)]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        for _ in range(_KILLS):
            try:
                self._process = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True, cwd=self._folder.name
                )
            except OSError as error:
                raise BadInput(f"cannot start {self.python}: {error.strerror}") from error
            answer = self._answer()
            with contextlib.suppress(ValueError, TypeError):
                return dict(json.loads(answer))
            was_killed = not answer and may_be_from_outside(self._process.wait())
            self._end()
            if not was_killed:
                break
        raise BadInput(f"{self.python} does not behave as Python 3.9 or later does")

    def _end(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _status_of(self, script: Path) -> int | None:
        """None if the Python itself has died. It is then started again."""
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([os.fspath(script), *self._plugins]), file=self._process.stdin, flush=True)
        if answer := self._answer():
            return int(answer)
        self._end()
        self._start()
        return None

    def _answer(self) -> str:
        assert self._process.stdout is not None
        return str(self._process.stdout.readline())


def compare(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], user_files: UserFiles, others: Sequence[OtherPython]
) -> Iterator[tuple[Finding, list[ReplayResult]]]:
    """Each finding's result in each environment. It goes into its history, and leaves its status alone."""
    if not others:
        return
    for finding, report in reports(corpus, pool, findings, user_files, with_extent=False):
        if isinstance(report, BaseException) and not isinstance(report, BadInput):
            raise report
        script = None if isinstance(report, BadInput) else report.repro.script
        results = [other.run(finding.symptom, script) if script else ReplayResult.COULD_NOT_RUN for other in others]
        try:
            for other, result in zip(others, results, strict=True):
                corpus.record_replay(finding.id, corpus.environment(other.versions), result, "")
        except ReadOnly:
            corpus.warn_once(NOT_RECORDED)
        yield finding, results
