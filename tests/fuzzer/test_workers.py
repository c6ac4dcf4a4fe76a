import operator
import os

import pytest

from oracles.cases import BadInput
from oracles.remote import Died, InternalError
from oracles.results.failures import Limit


def test_a_death_costs_one_call(worker_with):
    worker = worker_with()
    first = worker.call(os.getpid)
    with pytest.raises(Died, match="SIGABRT"):
        worker.call(os.abort)
    assert worker.call(os.getpid) not in (first, os.getpid())


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("import time; time.sleep(60)", Limit.TIME),
        ("import time; held = b'x' * (200 << 20); time.sleep(60)", Limit.MEMORY),
    ],
)
def test_limits(worker_with, code, kind):
    with pytest.raises(Died) as death:
        worker_with(seconds=1 if kind == Limit.TIME else 30, megabytes=100).call(exec, code, {})
    assert death.value.kind.limit == kind


def test_an_error_of_ours_comes_back_as_ours(worker):
    with pytest.raises(InternalError, match="ZeroDivisionError"):
        worker.call(operator.truediv, 1, 0)


def test_a_worker_cannot_write_to_the_terminal(worker):
    assert all(os.path.samestat(worker.call(os.fstat, descriptor), os.stat(os.devnull)) for descriptor in (1, 2))


def test_a_broken_plugin_is_named_with_its_line(worker_with, tmp_path):
    (tmp_path / "mine.py").write_text("x = 1\nx.missing\n")
    with pytest.raises(BadInput, match=r"the plugin mine.py raises AttributeError.*mine.py:2"):
        worker_with(str(tmp_path / "mine.py")).call(os.getpid)


def test_the_portable_path_runs_a_campaign(fuzz, worker_with, monkeypatch):
    monkeypatch.setenv("FUZZ_PORTABLE", "1")
    assert worker_with().call(os.getppid) == os.getpid()  # and not a fork server
    ran = fuzz("run --opset 17 --backend onnxruntime --op abs --dtype float32 --cases 5 --workers 1 --json")
    assert (ran.status, ran.json["cases"]) == (0, 5)


def test_a_hurried_call_has_a_shorter_limit(worker_with):
    worker = worker_with(seconds=30)
    with pytest.raises(Died) as death, worker.runner.hurried():
        worker.call(exec, "while True: pass")
    assert (death.value.kind.limit, death.value.kind.amount) == (Limit.TIME, 3)
