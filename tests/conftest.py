import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from fuzzer.cli.app import invoke
from fuzzer.workers.process import Worker, WorkerSettings
from fuzzer.workers.toolchain import Toolchain
from oracles.pipeline.client import Lab


@pytest.fixture(scope="session")
def lab():
    # The first worker of a process decides what the parent of all later ones has loaded.
    with Worker(WorkerSettings(warm=((), ()))) as worker:
        lab = Lab(worker)
        lab.call("oracles.pipeline.installed:inventory")
        yield lab


@pytest.fixture(scope="session")
def toolchain(lab):
    return Toolchain(lab.call("oracles.pipeline.installed:inventory"), ())


@pytest.fixture
def lab_with(lab):
    """Makes a lab whose worker has these settings."""
    with ExitStack() as stack:
        yield lambda *plugins, **limits: Lab(stack.enter_context(Worker(WorkerSettings(plugins=plugins, **limits))))


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def fuzz(lab, capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FUZZ_CORPUS", raising=False)

    def run(line, *more):
        status = invoke([*line.split(), *map(str, more)])
        return Ran(status, *capsys.readouterr())

    return run
