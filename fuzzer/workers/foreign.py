"""A warm worker in another Python environment, which is lent a copy of this package's code."""

import contextlib
import importlib
import pickle
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil

from fuzzer.workers.plugins import is_file
from fuzzer.workers.process import WorkerSettings
from oracles.cases import Case
from oracles.results.failures import Judgement

# All that a worker needs beside the libraries under test, which must be that environment's own.
_LENT = ("fuzzer", "corpus", "oracles", "generators", "psutil")
_START = "import sys; sys.path[0:0] = sys.argv[1:]; from fuzzer.workers import relay; relay.main()"


class CannotJudge(Exception):
    """Our code does not run with what is installed there."""


class ForeignWorker:
    """For use by one thread at a time."""

    def __init__(self, python: Path, settings: WorkerSettings) -> None:
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._errors = Path(self._folder.name, "errors.txt")
        for name in _LENT:
            shutil.copytree(importlib.import_module(name).__path__[0], Path(self._folder.name, name))
        command = [str(python.absolute()), "-c", _START, self._folder.name]
        with self._errors.open("wb") as errors:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, cwd=self._folder.name)
        self._send(replace(settings, plugins=tuple(filter(is_file, settings.plugins))))

    def __enter__(self) -> "ForeignWorker":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()

    def judge(self, case: Case, backends: tuple[str, ...], traced: bool) -> Judgement:
        """With shortcuts; `traced` allows all that `WorkerClient.screen` takes."""
        assert self._process.stdout is not None
        self._send((case, backends, traced))
        try:
            answer = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            answer = self._errors.read_text(errors="replace") if self._errors.exists() else ""
        if isinstance(answer, str):
            raise CannotJudge(answer.strip().rpartition("\n")[2] or "its Python has ended")
        judgement: Judgement = answer
        return judgement

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # the missing answer tells
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
