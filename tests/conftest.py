import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from fuzzer.cli import terminal
from fuzzer.cli.app import invoke
from fuzzer.workers.process import WorkerProcess, WorkerSettings
from fuzzer.workers.toolchain import Toolchain
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker

probing = in_worker("oracles.pipeline.probing")


@pytest.fixture(scope="session")
def worker():
    # The first worker of a process decides what the parent of all later ones has loaded.
    with WorkerProcess(WorkerSettings(warm=((), ()))) as process:
        worker = WorkerClient(process)
        worker.call(probing.inventory)
        yield worker


@pytest.fixture(scope="session")
def toolchain(worker):
    return Toolchain(worker.call(probing.inventory), ())


@pytest.fixture
def worker_with(worker):
    """Starts a worker with these plugins and limits."""
    with ExitStack() as stack:
        yield lambda *plugins, **limits: WorkerClient(
            stack.enter_context(WorkerProcess(WorkerSettings(plugins=plugins, **limits)))
        )


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def fuzz(worker, capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FUZZ_CORPUS", raising=False)
    monkeypatch.setattr(terminal, "_PLAIN_PROGRESS_SECONDS", 3600)  # or the output would depend on the machine's load

    def run(line, *more):
        status = invoke([*line.split(), *map(str, more)])
        return Ran(status, *capsys.readouterr())

    return run
