"""The branches of the exporters' translating functions, as coverage.py counts them."""

import importlib.util
import json
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import coverage
from reach_parts import unreachable

from oracles.results import reach

FILES = {
    "dynamo": ("onnxscript", "function_libs/torch_lib/ops/*.py"),
    "torchscript": ("torch", "onnx/_internal/torchscript_exporter/symbolic_opset*.py"),
}


def show(exporter, places, holes):
    package, pattern = FILES[exporter]
    paths = {path.name: path for path in Path(importlib.util.find_spec(package).origin).parent.glob(pattern)}
    functions = _functions(paths, places)
    reasons = unreachable.in_torch_lib(paths) if exporter == "dynamo" else {}
    counted, left_out, wrongly = {}, defaultdict(Counter), []
    for (file, name), function in functions.items():
        reason = reasons.get((file, re.split("[.@]", name)[0]))  # inner functions, and second ones of a name
        if reason and function["summary"]["covered_branches"]:
            wrongly.append(f"{name} ({reason})")
        elif reason:
            left_out[reason][name] += function["summary"]["num_branches"]
            continue
        counted[file, name] = function
    reached = sum(one["summary"]["covered_branches"] for one in counted.values())
    total, of_all = (sum(one["summary"]["num_branches"] for one in some.values()) for some in (counted, functions))
    print(
        f"{package}/{pattern}: {reached} of {total} branches ({reached / total:.1%});"
        f" with none left out, {reached} of {of_all} ({reached / of_all:.1%})"
    )
    for reason, counts in left_out.items():
        if counts.total():
            print(f"  left out, as {reason}: {counts.total()}" + (f" in {', '.join(+counts)}" if holes else ""))
    if wrongly:
        print(f"  taken for unreachable, but reached and so counted: {', '.join(wrongly)}")
    missed = [(len(one["missing_branches"]), *key) for key, one in counted.items() if one["missing_branches"]]
    for count, file, name in sorted(missed, reverse=True)[:holes]:
        arcs = " ".join(f"{start}>{end}" for start, end in counted[file, name]["missing_branches"][:9])
        print(f"{count:6} {file}:{name} {arcs}")


def _functions(paths, places):
    arcs = defaultdict(set)
    for kind, file, *rest in map(str.split, places):
        if kind == reach.BRANCH and file in paths:
            arcs[str(paths[file])].add((int(rest[-2]), int(rest[-1])))
    measure = coverage.Coverage(data_file=None, branch=True, config_file=False)
    measure.get_data().add_arcs({str(path): arcs[str(path)] or {(-1, 1)} for path in paths.values()})
    with tempfile.TemporaryDirectory() as folder:
        measure.json_report(outfile=f"{folder}/report.json")
        files = json.loads(Path(folder, "report.json").read_text())["files"]
    return {(Path(path).name, name): one for path, file in files.items() for name, one in file["functions"].items()}
