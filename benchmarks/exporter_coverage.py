"""Branch coverage of the exporters' translating functions, on generated programs.

    python benchmarks/exporter_coverage.py torchscript --rounds 40
    python benchmarks/exporter_coverage.py dynamo --rounds 3 --holes 30

A round draws one program around each op and each pattern, and exports it at a random opset. Models are not run.
"""

import argparse
import gc
import importlib.util
import json
import os
import random
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import coverage

FILES = {
    "torchscript": ("torch", "onnx/_internal/torchscript_exporter/symbolic_*.py"),
    "dynamo": ("onnxscript", "function_libs/torch_lib/ops/*.py"),
}
BATCH = 50  # programs to a child process. One that crashes loses the coverage of its batch, which is then split.


def export_one(exporter_name: str, name: str, seed: str) -> None:
    from generators.catalogue import catalogue
    from generators.eager import execution
    from generators.grow.builder import grow
    from generators.grow.recipe import Recipe
    from generators.program.dtypes import DTYPES
    from oracles.exporters.base import Request
    from oracles.exporters.registry import EXPORTERS
    from oracles.stages import StepFailed

    rng, exporter = random.Random(seed), EXPORTERS[exporter_name]
    recipe = Recipe(rng.choice([1, 1, 2, 3]), tuple(catalogue()), (name,), ("float32",) * 4 + DTYPES)
    if program := grow(rng.randrange, recipe):
        axes = {i: leaf.dynamic_axes for i, leaf in enumerate(program.inputs) if leaf.dynamic_axes}
        module, inputs = execution.build_module(program), execution.input_sets(program)[0]
        with suppress(StepFailed), exporter.shortcuts():
            exporter.export(Request(module, inputs, rng.choice(exporter.opsets), False, axes))


def export_in_child(exporter: str, jobs: Sequence[tuple[str, str]], folder: str, include: str) -> int:
    """Returns how many of the programs killed the exporter."""
    if pid := os.fork():
        if os.waitpid(pid, 0)[1] == 0:
            return 0
        if len(jobs) == 1:
            return 1
        half = len(jobs) // 2
        return sum(export_in_child(exporter, part, folder, include) for part in (jobs[:half], jobs[half:]))
    status = 1
    try:
        for stream in (1, 2):  # the TorchScript exporter prints whole graphs
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        batch = measure(folder, include)
        with batch.collect():
            for name, seed in jobs:
                signal.alarm(60)
                export_one(exporter, name, seed)
        batch.save()
        status = 0
    finally:
        os._exit(status)


def measure(folder: str, include: str) -> coverage.Coverage:
    return coverage.Coverage(f"{folder}/data", data_suffix=True, branch=True, include=include, config_file=False)


def report(folder: str, include: str) -> dict[str, Any]:
    total = coverage.Coverage(f"{folder}/data", branch=True, include=include, config_file=False)
    total.combine([folder])
    total.json_report(outfile=f"{folder}/report.json")
    result: dict[str, Any] = json.loads(Path(folder, "report.json").read_text())
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("exporter", choices=FILES)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--holes", type=int, default=0, help="list this many functions with the most missed branches")
    options = parser.parse_args()
    package, files = FILES[options.exporter]
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin, f"{package} is not installed"
    include, start = str(Path(spec.origin).parent / files), time.monotonic()

    with tempfile.TemporaryDirectory() as folder:
        imports = measure(folder, include)
        with imports.collect():  # so that every file is counted, and the children start warm
            from generators.catalogue import catalogue, pattern_names

            export_one(options.exporter, "add", "")
        imports.save()
        gc.freeze()
        names = [*catalogue(), *pattern_names()]
        jobs = [(name, f"{options.seed} {turn} {name}") for turn in range(options.rounds) for name in names]
        batches = (jobs[i : i + BATCH] for i in range(0, len(jobs), BATCH))
        crashes = sum(export_in_child(options.exporter, batch, folder, include) for batch in batches)
        result = report(folder, include)

    covered, branches = (result["totals"][key] for key in ("covered_branches", "num_branches"))
    print(f"{options.exporter}: {covered} of {branches} branches ({covered / branches:.1%}) in {package}/{files}")
    print(f"{len(jobs)} programs drawn, {crashes} crashed, {time.monotonic() - start:.0f} s")
    holes = [
        (len(function["missing_branches"]), Path(path).name, name, function["missing_lines"])
        for path, file in result["files"].items()
        for name, function in file["functions"].items()
    ]
    for count, file_name, name, lines in sorted(holes, reverse=True)[: options.holes]:
        print(f"{count:4} {file_name}:{name} {lines[:8]}")


if __name__ == "__main__":
    main()
