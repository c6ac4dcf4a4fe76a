"""Runs findings' scripts in another Python environment, which need not have this package."""

import inspect
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from corpus.findings import Finding
from corpus.store.corpus import Corpus
from fuzzer.recheck import script_runner
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.recheck.replay import ReplayResult
from fuzzer.recheck.report_building import reports
from fuzzer.workers.plugins import is_file
from fuzzer.workers.pool import Pool
from oracles.cases import BadInput
from oracles.results.failures import Symptom


class OtherPython:
    def __init__(self, python: Path, plugins: Sequence[str] = ()) -> None:
        self.python, self._plugins = python, [plugin for plugin in plugins if is_file(plugin)]
        self._folder = tempfile.TemporaryDirectory()
        command = [str(python.absolute()), "-c", inspect.getsource(script_runner)]  # not resolved: a venv's is a link
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        try:
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True, cwd=self._folder.name
            )
        except OSError as error:
            raise BadInput(f"cannot start {python}: {error.strerror}") from error
        try:
            self.versions: dict[str, str] = dict(json.loads(self._answer()))
        except (ValueError, TypeError) as error:
            self.__exit__()
            raise BadInput(f"{python} does not behave as Python 3.9 or later does") from error

    def __enter__(self) -> "OtherPython":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._folder.cleanup()

    def run(self, finding: Finding, script: str) -> ReplayResult:
        path = Path(self._folder.name, "repro.py")
        path.write_text(script, encoding="utf-8")
        print(json.dumps([os.fspath(path), *self._plugins]), file=self._process.stdin, flush=True)
        status = int(self._answer() or 2)
        # Windows has no signals: a crash shows as a large exit status.
        if status < 0 or status > 255:
            return ReplayResult.STILL_FAILING if finding.symptom == Symptom.CRASH else ReplayResult.CHANGED
        return {0: ReplayResult.FIXED, 1: ReplayResult.STILL_FAILING}.get(status, ReplayResult.COULD_NOT_RUN)

    def _answer(self) -> str:
        assert self._process.stdout is not None
        return str(self._process.stdout.readline())


def compare(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], user_files: UserFiles, others: Sequence[OtherPython]
) -> Iterator[tuple[Finding, list[ReplayResult]]]:
    """Each finding's result in each environment. It goes into its history, and leaves its status alone."""
    environments = [corpus.environment(other.versions) for other in others]
    if not others:
        return
    for finding, report in reports(corpus, pool, findings, user_files, with_extent=False):
        if isinstance(report, BaseException) and not isinstance(report, BadInput):
            raise report
        script = None if isinstance(report, BadInput) else report.repro.script
        results = [other.run(finding, script) if script else ReplayResult.COULD_NOT_RUN for other in others]
        for environment, result in zip(environments, results, strict=True):
            corpus.record_replay(finding.id, environment, result, "")
        yield finding, results
