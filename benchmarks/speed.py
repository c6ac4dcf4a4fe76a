"""Speed as ratios from one run: each exporter's campaign against a bare loop, and a Dask cluster against local workers.

Each campaign is a whole `fuzz run`, with its start and its triage, on a copy of the given corpus. That should come from
`fuzz run --backend onnxruntime --time 20m`.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def output_of(*command):
    return subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, check=True).stdout


def campaign(corpus, exporter, time, *flags):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(corpus, folder)
        usual = f"-m fuzzer run --exporter {exporter} --opset 18 --backend onnxruntime --fail-on never --json".split()
        return json.loads(output_of(*usual, "--time", time, "--corpus", copy, *flags))


def against_the_bare_loop(corpus, exporter, time, bare_loop):
    summary = campaign(corpus, exporter, time, "--workers", 1)
    rate, bare = summary["nodes"] / summary["seconds"], float(output_of(bare_loop, exporter))
    print(f"{exporter}: {rate:.1f} ops/s, bare loop {bare:.1f}: {rate / bare:.2f}x", end=" ")
    print(f"({summary['cases']} programs, {summary['new_bugs']} new bugs)", flush=True)


def on_a_cluster(corpus, time):
    from distributed import LocalCluster

    local = campaign(corpus, "torchscript", time, "--seed", 1, "--workers", 2)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        dask = campaign(corpus, "torchscript", time, "--seed", 1, "--cluster", cluster.scheduler_address)
    print(f"two Dask workers: {dask['nodes'] / local['nodes']:.2f}x two local ones")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--time", default="2m", help="of each campaign")
    parser.add_argument("--cluster-time", help="also compare a cluster, with campaigns of this length")
    parser.add_argument("--bare-loop", default=Path(__file__).with_name("bare_loop.py"), help="prints ops per second")
    options = parser.parse_args()
    for exporter in ("dynamo", "torchscript"):
        against_the_bare_loop(options.corpus, exporter, options.time, options.bare_loop)
    if options.cluster_time:
        on_a_cluster(options.corpus, options.cluster_time)


if __name__ == "__main__":
    main()
