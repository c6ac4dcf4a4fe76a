"""Speed as ratios from one run: against the bare loop, with two workers, and on a Dask cluster.

Each campaign starts from a copy of the given corpus, which should be warm: `fuzz run --backend onnxruntime --time 10m`.
"""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from corpus.store.corpus import Corpus
from fuzzer.search import tasks
from fuzzer.search.campaign import Campaign
from fuzzer.search.events import Found, Started
from fuzzer.search.options import Options
from fuzzer.search.scheduler import Lane
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerProcess, WorkerSettings
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker

SETTINGS = WorkerSettings(seconds=300, warm=((), ()))
BARE_CASES = {"torchscript": 1500, "dynamo": 40}


class Run:
    """One campaign, timed from the moment that its workers are ready."""

    def __init__(self, pool, source, exporter, seconds, triages=False):
        self.cases, self.found, self.stages = [], [], Counter()
        judge_all, call = tasks.judge_all, WorkerProcess.run

        def keep(worker, cases, **options):
            self.cases += cases
            return judge_all(worker, cases, **options)

        def timed(worker, function, *args):
            started = time.perf_counter()
            try:
                return call(worker, function, *args)
            finally:
                self.stages[getattr(function, "name", "").partition(":")[2]] += time.perf_counter() - started

        with contextlib.ExitStack() as stack:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "copy.db")
            if source:
                shutil.copy(source, path)
            corpus = stack.enter_context(Corpus(path, create=True))
            if type(pool) is Pool:
                stack.enter_context(mock.patch.object(tasks, "judge_all", keep))
                stack.enter_context(mock.patch.object(WorkerProcess, "run", timed))
            if not triages:
                stack.enter_context(mock.patch.object(Lane, "is_due_for_triage", lambda *_, **__: False))
            with pool:
                list(pool.map(lambda worker, _: worker.call(os.getpid), range(pool.size)))
                options = Options(1, exporters=(exporter,), backends=("onnxruntime",), seconds=seconds)
                self.progress = Campaign(options, corpus, pool, self._listen, time.monotonic()).run()
        self.rate = self.progress.nodes / (self._last_change - self._started)

    def _listen(self, event):
        if isinstance(event, Started):
            self._started, self._nodes = time.monotonic(), 0
            self.stages.clear()
        elif isinstance(event, Found):
            self.found.append((time.monotonic() - self._started, event.triage_seconds))
        elif getattr(event, "nodes", self._nodes) != self._nodes:  # a batch that the deadline cuts off is not counted
            self._last_change, self._nodes = time.monotonic(), event.nodes

    def split(self):
        return ", ".join(f"{name} {time / self.stages.total():.0%}" for name, time in self.stages.most_common(5))


def bare_rate(cases, exporter):
    cases, nodes, seconds = cases[:: max(1, len(cases) // BARE_CASES[exporter])], 0, 0.0
    with WorkerProcess(SETTINGS) as process:
        worker = WorkerClient(process)
        for start in range(0, len(cases), 10):
            with contextlib.suppress(Died):
                seconds += worker.call(in_worker("bare_loop").seconds_for, cases[start : start + 10])
                nodes += sum(len(case.program.calls) for case in cases[start : start + 10])
    return nodes / seconds


def on_dask(corpus, seconds):
    from distributed import LocalCluster

    from fuzzer.workers.cluster import ClusterPool

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        return Run(ClusterPool(cluster.scheduler_address, SETTINGS, print), corpus, "torchscript", seconds).rate


def command_seconds(*arguments):
    def once():
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fuzzer", *arguments], capture_output=True, check=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--seconds", type=float, default=30, help="for each campaign")
    options = parser.parse_args()
    corpus, seconds, alone = options.corpus, options.seconds, {}
    print(f"--help {command_seconds('--help'):.2f} s, list {command_seconds('list', '--corpus', corpus):.2f} s")
    for exporter in BARE_CASES:
        run = alone[exporter] = Run(Pool(1, SETTINGS), corpus, exporter, seconds)
        bare = bare_rate(run.cases, exporter)
        print(f"{exporter}: search {run.rate:.1f} ops/s, bare loop {bare:.1f}: {run.rate / bare:.2f}x ({run.split()})")
        print(f"  {run.progress.known_failures / run.progress.cases:.1%} of programs end in a known failure or gap")
        cold = Run(Pool(1, SETTINGS), None, exporter, 2 * seconds, triages=True)
        median = statistics.median(triage for _, triage in cold.found)
        print(f"  from an empty corpus: triage takes a median of {median:.2f} s ({cold.split()})")
        quarters = [sum(when <= seconds * i / 2 for when, _ in cold.found) for i in range(1, 5)]
        print(f"  bugs after each {seconds / 2:g} s: {quarters}", flush=True)
    two = Run(Pool(2, SETTINGS), corpus, "torchscript", seconds).rate
    print(f"two workers: {two / alone['torchscript'].rate:.2f}x one", flush=True)
    print(f"two Dask workers: {on_dask(corpus, seconds) / two:.2f}x two local ones")


if __name__ == "__main__":
    main()
