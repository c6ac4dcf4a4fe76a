import subprocess
import sys
import threading
import time

import psutil
import pytest

from fuzzer.workers.cluster import gpu_places
from tests.support import plant

distributed = pytest.importorskip("distributed")

RUN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --json --cluster"


# Stands in for a backend on a GPU, and notes which of our workers, under which of Dask's, it runs in.
ON_A_GPU = """\
import os, psutil
from fuzzer.api import Backend, Depth, Installation, Result, register_backend
from oracles.backends.registry import BACKENDS
class Card(Backend):
    name, install = "card", "-"
    def probe(self):
        return Installation("1", "-", Depth.GPU)
    def run(self, model, feeds, optimize=False):
        open(f"{folder}/{{psutil.Process().parent().ppid()}}-{{os.getpid()}}.used", "w").close()
        return Result(BACKENDS["onnxruntime"].run(model, feeds).outputs, Depth.GPU)
    def script(self, model, feeds, optimize=False):
        return ""
register_backend(Card())
"""


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=3, **loopback) as local, local.get_client() as client:
        yield client


@pytest.mark.parametrize(
    ("with_a_gpu", "expected"),
    [
        ([], {"tcp://a:1": 1, "tcp://a:2": 1, "tcp://b:1": 2}),
        (["tcp://a:2", "tcp://b:1"], {"tcp://a:2": 2, "tcp://b:1": 2}),
        (["tcp://gone:1"], {}),
    ],
)
def test_each_gpu_of_a_cluster_gets_two_workers(with_a_gpu, expected):
    assert gpu_places({"tcp://a:1": 1, "tcp://a:2": 8, "tcp://a:3": 8, "tcp://b:1": 8}, with_a_gpu) == expected


def test_only_a_worker_with_a_gpu_runs_a_backend_that_needs_one(fuzz, cluster, tmp_path):
    def declare(count, dask_worker):
        dask_worker.state.total_resources["GPU"] = count
        return psutil.Process().pid

    (tmp_path / "card.py").write_text(ON_A_GPU.format(folder=tmp_path))
    (owner,) = cluster.run(declare, 1, workers=[max(cluster.nthreads())]).values()
    ran = fuzz(RUN.replace("onnxruntime", "card"), cluster.scheduler.address, "--cases=30", "--plugin=card.py")
    cluster.run(declare, 0)
    users = [int(file.stem.partition("-")[0]) for file in tmp_path.glob("*.used")]
    assert (ran.status, ran.json["cases"], set(users), len(users) <= 2) == (0, 30, {owner}, True)


def test_a_killed_campaign_leaves_no_worker(cluster, tmp_path):
    def ours():
        return [child.pid for server in psutil.Process().children() for child in server.children()]

    marker = tmp_path / "exporting"
    plugin = plant(tmp_path, "sin", f"open({str(marker)!r}, 'w').close()\ntime.sleep(600)")
    command = [sys.executable, "-m", "fuzzer", *RUN.split(), cluster.scheduler.address, "--cases=1", "--case-time=1h"]
    with subprocess.Popen([*command, "--plugin", plugin], cwd=tmp_path) as campaign:
        while not marker.exists() and campaign.poll() is None:
            time.sleep(0.05)
        assert any(cluster.run(ours).values())
        campaign.kill()
    deadline = time.monotonic() + 60
    while any(cluster.run(ours).values()) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not any(cluster.run(ours).values())


# It spoils the cluster, so it comes last.
def test_a_campaign_outlives_a_worker_and_refuses_one_of_another_version(fuzz, cluster, tmp_path):
    def disguise():
        import importlib.metadata

        real = importlib.metadata.version
        importlib.metadata.version = lambda name: "0.1" if name == "torch" else real(name)

    odd, good = cluster.nthreads()
    cluster.run(disguise, workers=[odd])
    victim = psutil.Process(cluster.run(lambda: psutil.Process().pid)[good])
    marker = tmp_path / "exporting"

    def kill_it_mid_run():  # its nanny then starts a new one
        while not marker.exists():
            time.sleep(0.05)
        victim.kill()

    threading.Thread(target=kill_it_mid_run, daemon=True).start()
    plugin = plant(tmp_path, "sin", f"open({str(marker)!r}, 'w').close()\ntime.sleep(0.02)\nreturn x")
    ran = fuzz(RUN, cluster.scheduler.address, "--cases", 40, "--plugin", plugin)
    assert not victim.is_running()
    assert (ran.status, ran.json["cases"], ran.json["new_bugs"]) == (0, 40, 1)
    assert f"worker {odd} is refused: torch 0.1 there" in ran.err


def test_an_address_that_is_none(fuzz):
    ran = fuzz(RUN, "nonsense://")
    assert (ran.status, "no Dask scheduler answers" in ran.err) == (2, True)
