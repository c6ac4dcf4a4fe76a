import os

import pytest

from oracles.cases import BadInput
from oracles.remote import MEMORY_LIMIT, TIME_LIMIT, Died, InternalError


def test_a_death_costs_one_call(lab_with):
    lab = lab_with()
    first = lab.call("os:getpid")
    with pytest.raises(Died, match="SIGABRT"):
        lab.call("os:abort")
    assert lab.call("os:getpid") not in (first, os.getpid())


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("import time; time.sleep(60)", TIME_LIMIT),
        ("import time; held = b'x' * (200 << 20); time.sleep(60)", MEMORY_LIMIT),
    ],
)
def test_limits(lab_with, code, kind):
    with pytest.raises(Died) as death:
        lab_with(seconds=1 if kind == TIME_LIMIT else 30, megabytes=100).call("builtins:exec", code, {})
    assert death.value.kind == kind


def test_an_error_of_ours_comes_back_as_ours(lab):
    with pytest.raises(InternalError, match="ZeroDivisionError"):
        lab.call("operator:truediv", 1, 0)


def test_a_worker_cannot_write_to_the_terminal(lab):
    assert all(os.path.samestat(lab.call("os:fstat", descriptor), os.stat(os.devnull)) for descriptor in (1, 2))


def test_a_broken_plugin_is_named_with_its_line(lab_with, tmp_path):
    (tmp_path / "mine.py").write_text("x = 1\nx.missing\n")
    with pytest.raises(BadInput, match=r"the plugin mine.py raises AttributeError.*mine.py:2"):
        lab_with(str(tmp_path / "mine.py")).call("os:getpid")


def test_the_portable_path_runs_a_campaign(fuzz, lab_with, monkeypatch):
    monkeypatch.setenv("FUZZ_PORTABLE", "1")
    assert lab_with().call("os:getppid") == os.getpid()  # and not a fork server
    ran = fuzz("run --opset 17 --backend onnxruntime --op abs --dtype float32 --cases 5 --workers 1 --json")
    assert (ran.status, ran.json["cases"]) == (0, 5)
