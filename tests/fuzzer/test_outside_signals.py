"""Someone else's signal is no finding, and a death that a case brings about still is one."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from oracles.cases import BadInput
from oracles.remote import Died
from oracles.results.failures import Limit
from tests.support import plant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends POSIX signals")

SIN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --cases 2 --seed 1 --workers 1"
# A file named `strike` stands for someone who sends that signal once, in the middle of an export.
STRUCK = """
import os
if os.path.exists({strike!r}):
    number = int(open({strike!r}).read())
    os.remove({strike!r})
    os.kill(os.getpid(), number)
return g.op({node!r}, x)
"""


def struck_once(folder, node, number=None):
    plugin = plant(folder, "sin", STRUCK.format(strike=str(folder / "strike"), node=node))
    if number:
        (folder / "strike").write_text(str(int(number)))
    return f"--plugin={plugin}"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_leaves_no_trace_in_a_campaign_or_a_check(fuzz, tmp_path, number):
    ran = fuzz(f"{SIN} --json", struck_once(tmp_path, "Sin", number))
    assert (ran.status, ran.json["cases"], ran.json["unconfirmed"], fuzz("list --all").out) == (0, 2, 0, "")
    Path("model.py").write_text("import torch\nmodel, inputs = torch.sin, (torch.ones(2),)\n")
    ran = fuzz("check model.py --exporter torchscript --opset 17 --json", struck_once(tmp_path, "Sin", number))
    assert ([row["verdict"] for row in ran.json], Path("strike").exists()) == (["pass"], False)


def test_a_faults_signal_that_comes_once_is_not_stored(fuzz, tmp_path):
    ran = fuzz(f"{SIN} --json", struck_once(tmp_path, "Sin", signal.SIGSEGV))
    assert (ran.status, ran.json["unconfirmed"], fuzz("list --all").out) == (0, 1, "")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGABRT])
def test_a_killed_worker_changes_no_replay_and_no_extent(fuzz, tmp_path, number):
    (finding,) = fuzz(f"{SIN} --json", struck_once(tmp_path, "Cos")).json["new_ids"]
    assert fuzz("replay --json", struck_once(tmp_path, "Cos", number)).json[0]["result"] == "still failing"
    extent = fuzz("show --json", finding, struck_once(tmp_path, "Cos", number)).json["extent"]
    assert (extent["opsets"]["17"], Path("strike").exists()) == (True, False)


def test_an_export_that_is_killed_every_time_is_a_crash(fuzz, tmp_path):
    plugin = plant(tmp_path, "sin", "import os\nos.kill(os.getpid(), 9)")
    Path("model.py").write_text("import torch\nmodel, inputs = torch.sin, (torch.ones(2),)\n")
    (row,) = fuzz("check model.py --exporter torchscript --opset 17 --no-reduce --json --plugin", plugin).json
    assert (row["verdict"], row["symptom"], "SIGKILL" in row["message"]) == ("bug", "crash", True)


def test_kills_without_end_in_our_own_code_are_not_our_bug(worker_with):
    with pytest.raises(BadInput, match=r"keep being killed \(SIGKILL\)"):
        worker_with().call(signal.raise_signal, signal.SIGKILL)


def test_a_fault_in_our_own_code_counts_only_if_it_comes_again(worker_with, tmp_path):
    (strike := tmp_path / "strike").touch()
    worker = worker_with()
    worker.call(exec, "import os\nif strike.exists():\n    strike.unlink()\n    os.abort()", {"strike": strike})
    assert not strike.exists()
    with pytest.raises(Died, match="SIGABRT"):
        worker.call(os.abort)


def test_a_worker_that_dies_while_idle_is_replaced(worker_with):
    worker = worker_with()
    idle = psutil.Process(worker.call(os.getpid))
    idle.send_signal(signal.SIGABRT)
    idle.wait()
    time.sleep(0.1)  # for its parent to tell
    assert worker.call(os.getpid) != idle.pid


def test_the_time_for_which_a_worker_is_stopped_is_no_hang(worker_with):
    worker = worker_with(seconds=0.5)
    stopped = worker.call(os.getpid)
    threading.Timer(1.2, os.kill, (stopped, signal.SIGCONT)).start()
    worker.call(signal.raise_signal, signal.SIGSTOP)
    assert worker.call(os.getpid) == stopped


def test_a_worker_that_computes_for_ever_hangs(worker_with):
    with pytest.raises(Died) as death:
        worker_with(seconds=0.3).call(exec, "while True: pass", {})
    assert death.value.kind.limit == Limit.TIME
