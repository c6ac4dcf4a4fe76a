"""How many bugs `fuzz check --fix` gets around, and whether any export that it writes fails.

A folder holds scripts for `fuzz check` whose `inputs` are tuples of tensors. Its `cases.tsv`, if it has one, gives
each `file` its `exporter` and `opset`, and only the rows that `expect` a `bug` count. Each export.py is run in a
process that cannot import this package, and its model is held against eager PyTorch by plain ONNX Runtime and NumPy.
"""

import argparse
import csv
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
from torch.utils._pytree import tree_leaves

WITHOUT_THIS_PACKAGE = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['fuzzer', 'corpus', 'oracles', 'generators']));"
    "runpy.run_path('export.py', run_name='__main__')"
)
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-11}
FRESH_INPUTS = 5


def scripts_by_opset(folders, exporter):
    groups = defaultdict(list)
    for folder in folders:
        if not (folder / "cases.tsv").exists():
            groups[""] += sorted(folder.glob("*.py"))
            continue
        with open(folder / "cases.tsv", newline="") as file:
            for case in csv.DictReader(file, delimiter="\t"):
                if case["expect"] == "bug" and case["exporter"] == exporter:
                    groups[case["opset"]].append(folder / case["file"])
    return groups


def fix(scripts, flags):
    """The workaround of each script that has one."""
    command = [sys.executable, "-m", "fuzzer", "check", "--json", *map(str, [*scripts, *flags])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return {Path(row["file"]): row["workaround"] for row in json.loads(done.stdout) if row["workaround"]}


def input_sets(names):
    """The script's own, and the same with other floats."""
    own = [names["inputs"], *names.get("more_inputs", ())]
    yield from own
    for inputs in own * FRESH_INPUTS:
        yield [x * (0.5 + torch.rand_like(x)) if x.is_floating_point() else x for x in inputs]


def what_is_wrong(script, folder):
    done = subprocess.run([sys.executable, "-c", WITHOUT_THIS_PACKAGE], cwd=folder, capture_output=True, check=False)
    if done.returncode:
        return f"export.py exits {done.returncode}: {done.stderr[-300:].decode(errors='replace')}"
    torch.manual_seed(0)
    names = runpy.run_path(str(script))
    model = names["model"].eval() if isinstance(names["model"], torch.nn.Module) else names["model"]
    try:
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        for inputs in input_sets(names):
            feeds = {value.name: x.detach().numpy() for value, x in zip(session.get_inputs(), inputs, strict=True)}
            with torch.no_grad():
                outputs = tree_leaves(model(*(x.clone() for x in inputs)))
            for actual, expected in zip(session.run(None, feeds), outputs, strict=True):
                assert_same(actual, expected.detach().numpy())
    except Exception as error:
        return " ".join(str(error).split())[:300]
    return ""


def assert_same(actual, expected):
    if tolerance := TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--exporter", default="dynamo")
    parser.add_argument("--workers", default="2")
    args = parser.parse_args()
    counts = Counter()
    for opset, scripts in scripts_by_opset(args.folders, args.exporter).items():
        with tempfile.TemporaryDirectory() as out:
            flags = ["--fix", out, "--exporter", args.exporter, "--workers", args.workers]
            workarounds = fix(scripts, [*flags, *(["--opset", opset] if opset else [])])
            for script in scripts:
                counts["bugs"] += 1
                if not Path(out, script.stem, "export.py").exists():
                    print(f"{script.name}: none", flush=True)
                    continue
                workaround, wrong = workarounds[script], what_is_wrong(script, Path(out, script.stem))
                counts["failing" if wrong else "working"] += 1
                counts["other"] += not wrong and workaround["exporter"] != args.exporter
                print(
                    f"{script.name}: {', and '.join(workaround['changes'])}{wrong and f' FAILS: {wrong}'}", flush=True
                )
    print(
        f"A working export for {counts['working']} of {counts['bugs']} bugs ({counts['working'] / counts['bugs']:.0%}),"
        f" {counts['other']} of them with the other exporter. {counts['failing']} of those written fail."
    )
    return int(counts["failing"] > 0)


if __name__ == "__main__":
    sys.exit(main())
