import threading
import time

import psutil
import pytest

from tests.support import plant

distributed = pytest.importorskip("distributed")

RUN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --json --cluster"


@pytest.fixture
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as local, local.get_client() as client:
        yield client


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
