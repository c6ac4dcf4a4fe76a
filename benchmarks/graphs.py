"""What `fuzz run --source onnx` has reached in a corpus, and how fast it goes on from there against ONNX Runtime.

The speed is that of a whole campaign of one worker, with its start and its triage, on a copy of the corpus.
"""

import argparse
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx.parser
import onnxruntime
import psutil

from generators.onnx_ops.schemas import every_op

_BARE_MODEL = '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) { a = Neg(x) y = Add(a, x) }'


def show_reach(corpus):
    """An op counts once a graph that was drawn for it has been judged."""
    with contextlib.closing(sqlite3.connect(f"file:{corpus}?mode=ro", uri=True)) as file:
        rows = file.execute("select op, counts from sweeps where lane like 'onnx onnxruntime%'").fetchall()
    sweeps = {op: json.loads(zlib.decompress(counts)) for op, counts in rows}
    ops = set(every_op())
    judged = ops & sweeps.keys()
    run = {op for op in judged if any(through for through, _ in sweeps[op].values())}
    print(f"ops: {len(judged)} of {len(ops)} ({len(judged) / len(ops):.0%}); not: {', '.join(sorted(ops - judged))}")
    print(f"  {len(run)} ({len(run) / len(ops):.0%}) also ran in ONNX Runtime; not: {', '.join(sorted(judged - run))}")


def campaign(corpus, seconds):
    """Its summary, and the CPU seconds of all its processes."""
    with tempfile.TemporaryDirectory() as folder:
        command = f"-m fuzzer run --source onnx --backend onnxruntime --workers 1 --time {seconds}s --json".split()
        command += ["--corpus", shutil.copy(corpus, folder)]
        spent = {}
        with psutil.Popen([sys.executable, *command], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as main:
            while main.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    spent |= {one.pid: sum(one.cpu_times()[:2]) for one in (main, *main.children(recursive=True))}
                time.sleep(0.2)
            return json.load(main.stdout), sum(spent.values())


def bare_loop(count=2000):
    """Graphs for each CPU second that are only loaded and run, once."""
    model, options = onnx.parser.parse_model(_BARE_MODEL).SerializeToString(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    started = time.process_time()
    for _ in range(count):
        onnxruntime.InferenceSession(model, options).run(None, {"x": np.ones(4, np.float32)})
    return count / (time.process_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--seconds", type=int, default=90)
    options = parser.parse_args()
    show_reach(options.corpus)
    (summary, cpu_seconds), bare = campaign(options.corpus, options.seconds), bare_loop()
    rate = summary["cases"] / cpu_seconds
    print(f"{rate:.0f} graphs a CPU second, bare loop {bare:.0f}: {rate / bare:.3f}x ({summary['new_bugs']} new bugs)")


if __name__ == "__main__":
    main()
