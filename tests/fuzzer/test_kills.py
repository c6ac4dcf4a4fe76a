"""A corpus loses nothing to `kill -9` or to a second campaign, and no worker outlives its parent."""

import random
import re
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from corpus.store.corpus import Corpus
from tests.support import plant

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads process trees")

# Loading torch takes seconds, so each campaign is forked from one process that has, and forks its workers in turn.
DRIVER = """
import multiprocessing, os, sys
from fuzzer.cli.app import invoke
from fuzzer.workers import system
quiet = os.dup(1), os.dup(2)
os.environ[system.WARM] = '[[], [17]]'
import fuzzer.workers.preload
system.process_context = lambda warm: multiprocessing.get_context("fork")
for line in sys.stdin:
    if child := os.fork():
        os.write(quiet[0], b"%d\\n" % child)
        continue
    os.dup2(os.open(line.split()[0], os.O_WRONLY | os.O_CREAT), 2)
    os._exit(invoke(line.split()[1:]))
"""
RUN = "run --opset 17 --backend onnxruntime --max-nodes 1 --dtype int32 --workers 1"


def alive(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 120
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return list(filter(is_alive, processes))


def announced(log):
    return re.findall(r"^[0-9a-f]{10}(?=  )", log.read_text(), re.MULTILINE) if log.exists() else []


def assert_whole(path, logs):
    assert sqlite3.connect(path).execute("pragma integrity_check").fetchall() == [("ok",)]
    with Corpus(path, create=True) as corpus:
        assert {one for log in logs for one in announced(log)} <= {finding.id for finding in corpus.findings()}
        assert all(corpus.specimen(finding.id) for finding in corpus.findings())


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    pipes = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "cwd": tmp_path_factory.mktemp("driver"),
    }
    with subprocess.Popen([sys.executable, "-c", DRIVER], **pipes) as driver:

        def campaign(log, flags):
            print(log, RUN, flags, file=driver.stdin, flush=True)
            return psutil.Process(int(driver.stdout.readline()))

        yield campaign


def test_kills_at_twenty_moments(start, tmp_path):
    rng, logs = random.Random(0), [tmp_path / f"{i}.log" for i in range(20)]
    for i, log in enumerate(logs):
        campaign = start(log, f"--seed {i} --corpus {tmp_path / 'c.db'}")
        deadline = time.monotonic() + 5
        while i % 2 and not announced(log) and time.monotonic() < deadline:  # half of them right after a finding
            time.sleep(0.005)
        time.sleep(rng.uniform(0, 0.05 * i) * (i % 4 != 1))
        workers = campaign.children(recursive=True)
        campaign.kill()
        assert alive([campaign, *workers]) == []
        assert_whole(tmp_path / "c.db", logs)
    assert any(map(announced, logs))


def test_two_campaigns_at_once(start, tmp_path):
    logs = [tmp_path / "a.log", tmp_path / "b.log"]
    assert (
        alive([start(log, f"--seed {i} --cases 60 --corpus {tmp_path / 'c.db'}") for i, log in enumerate(logs)]) == []
    )
    assert_whole(tmp_path / "c.db", logs)
    assert sqlite3.connect(tmp_path / "c.db").execute("select cases from campaigns").fetchall() == [(60,), (60,)]
    assert not set(announced(logs[0])) & set(announced(logs[1]))


def test_a_worker_that_hangs_in_native_code_dies_with_its_parent(tmp_path):
    marker = tmp_path / "hanging"
    plugin = plant(tmp_path, "sin", f"open({str(marker)!r}, 'w').close()\nctypes.PyDLL(None).sleep(600)")
    command = [Path(sys.executable).with_name("fuzz"), *RUN.split(), "--op=sin", f"--plugin={plugin}"]
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as campaign:
        while not marker.exists() and campaign.poll() is None:
            time.sleep(0.05)
        workers = campaign.children(recursive=True)
        campaign.kill()
    assert (marker.exists(), alive(workers)) == (True, [])
