"""Made corpus.db, facts.json and breaks.*. It is kept as a record, and runs only at the released commit, 3bffe98.

    PYTHONPATH=. python tests/release/format1/make.py

Never make them again with later code: they stand for the corpora that users of that release have.
"""

import contextlib
import io
import json
import os
import re
import shutil
import sqlite3
import sysconfig
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from fuzzer.campaign import Campaign
from fuzzer.cli.app import invoke

HERE = Path(__file__).parent.absolute()
ROOT = HERE.parents[2]
PLANTED, TOY = "--plugin planted.py", "--plugin toy_backend.py --backend toy"
SMALL = "--dtype float32 --max-nodes 1 --seed 1 --workers 1"
TORCHSCRIPT, DYNAMO = "--exporter torchscript --opset 17", "--exporter dynamo --opset 18"
ORT = f"{PLANTED} --backend onnxruntime"
CAMPAIGNS = {
    "wrong value": f"--op ceil {TORCHSCRIPT} {ORT} --cases 4",
    "wrong dtype": f"--op isnan {TORCHSCRIPT} {ORT} --cases 4",
    "invalid model": f"--op asin {TORCHSCRIPT} {ORT} --cases 4",
    "export error": f"--op selu {TORCHSCRIPT} {ORT} --cases 4",
    "crash": f"--op acos {TORCHSCRIPT} {ORT} --cases 1",
    "dynamic axes": f"--op sin {TORCHSCRIPT} {ORT} --cases 16",
    "plugin's op": f"--op shift {TORCHSCRIPT} {ORT} --cases 4",
    "fixed": f"--op atan {TORCHSCRIPT} {ORT} --cases 4",
    "regressed": f"--op tan {TORCHSCRIPT} {ORT} --cases 4",
    "dynamo": f"--op sinh {DYNAMO} {ORT} --cases 2",
    "onnxscript's optimizer": f"--op asinh {DYNAMO} {ORT} --cases 2",
    "version converter": f"--op sign --exporter torchscript --opset 21 {ORT} --cases 4",
    "plugin's backend": f"--op exp {TORCHSCRIPT} {TOY} --cases 2",
    "backend's optimizer": f"--op tanh {TORCHSCRIPT} {TOY} --cases 4",
    "backend's gap": f"--op round {TORCHSCRIPT} {TOY} --cases 1",
    "exporter's gap": "--op cumsum --exporter torchscript --opset 9 --backend onnxruntime --cases 1",
}
CHECKS = {
    "script": f"rounds_up.py --no-reduce {TORCHSCRIPT} {PLANTED}",
    "blob": f"large.py {TORCHSCRIPT} {PLANTED}",
    "unspecified": f"crossed_bounds.py --exporter torchscript --opset 11 {PLANTED}",
    "onnx file": f"breaks.onnx --no-reduce {TOY}",
}
UPSTREAM = "--op softshrink --op addcmul --op max_pool3d --op cumsum --op floor_divide --cases 20 --max-nodes 3"


def fuzz(line, *more, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert invoke([*line.split(), *more]) == status, line
    return json.loads(out.getvalue()) if "--json" in line else None


def ids():
    return {row["id"] for row in fuzz("list --all --json")} if Path("corpus.db").exists() else set()


def adds(line, status=0):
    before = ids()
    fuzz(line, status=status)
    return next(row["id"] for row in fuzz("list --all --json") if row["id"] not in before)


def adds_pending(line):
    """Ctrl-C while the first failure is being minimized."""
    with mock.patch.object(Campaign, "_on_triaged", side_effect=KeyboardInterrupt):
        return adds(line, status=130)


def plant(fixed):
    source = (HERE / "planted.py").read_text()
    Path("planted.py").write_text(source.replace('FIXED = ["atan"]', f"FIXED = {fixed}"))


def write_onnx_file():
    """Both the model and its input are large enough to be blobs."""
    text = "<ir_version: 8, opset_import: ['': 17]> g (float[1100] x) => (float[1100] y) {s = Add(x, w) y = Cosh(s)}"
    model = onnx.parser.parse_model(text.replace("'", '"'))
    values = np.arange(1100, dtype=np.float32) / 1024
    model.graph.initializer.append(onnx.numpy_helper.from_array(-values / 2, "w"))
    onnx.save(model, "breaks.onnx")
    np.savez("breaks.npz", x=values)


def fill():
    plant(fixed=[])
    write_onnx_file()
    named = {name: adds(f"run {flags} {SMALL}") for name, flags in CAMPAIGNS.items()}
    for name, flags in CHECKS.items():
        named[name] = adds(f"check {flags} --corpus corpus.db", status=int(name != "unspecified"))

    floor = f"run --op floor {TORCHSCRIPT} {ORT} --cases 1 {SMALL}"
    alias = adds_pending(floor)
    named["aliased"] = adds(floor)
    named["pending"] = adds_pending(f"run --op erf {TORCHSCRIPT} {ORT} --cases 1 {SMALL}")
    # A pending failure is not yet shrunk, so it keeps all that it was drawn with.
    named["every kind of tensor"] = adds_pending(f"run --op crowded {TORCHSCRIPT} {ORT} --cases 1 {SMALL}")

    plant(fixed=["atan", "tan"])
    fuzz(f"replay {PLANTED}", named["fixed"], named["regressed"])
    plant(fixed=["atan"])
    fuzz(f"replay {PLANTED}", named["regressed"], named["wrong value"], status=1)
    fuzz(f"show {PLANTED}", named["wrong value"])

    fuzz("triage", named["wrong dtype"], "filed", "--url", "https://example.org/bugs/isnan", "--note", "Sent upstream")
    fuzz("triage", named["invalid model"], "ignored", "--note", 'We don\'t export "asin" — größer\nthan 1')
    fuzz("triage", named["dynamic axes"], "duplicate", "--of", named["wrong value"], "--note", "One cause")
    fuzz("triage", named["dynamo"], "--note", "Still open", "--url", "https://example.org/bugs?op=sinh&page=2")
    fuzz(f"run {UPSTREAM} --exporter torchscript --opset 11 --backend onnxruntime --seed 1 --workers 1")
    return named, {alias: named["aliased"]}


def forget_paths(work):
    """The release stores a checked script's whole path, and tracebacks. Made-up folders take the real ones' place."""
    folders = {work: "/user", sysconfig.get_path("purelib"): "/packages", sysconfig.get_path("stdlib"): "/python"}
    with contextlib.closing(sqlite3.connect("corpus.db", isolation_level=None)) as db:
        for real, made_up in (folders | {str(ROOT): "/fuzzer"}).items():
            db.execute("update specimens set specimen = replace(specimen, ?, ?)", [real, made_up])
        db.execute("vacuum")
    left = set(re.findall(rb"/(?:tmp|__w|home|root|usr|opt|work|var)\b[\w./-]*", Path("corpus.db").read_bytes()))
    assert not left, left


def as_text(facts):
    """A line for each entry."""
    parts = {
        key: ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        for key, entries in facts.items()
    }
    return "{\n" + ",\n".join(f' "{key}": {{\n{lines}\n }}' for key, lines in parts.items()) + "\n}\n"


def main():
    os.environ["FUZZ_CORPUS"] = "corpus.db"
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for file in HERE.glob("*.py"):
            shutil.copy(file, work)
        named, aliases = fill()
        forget_paths(work)
        for file in ("corpus.db", "breaks.onnx", "breaks.npz"):
            shutil.copy(file, HERE)
        shown = {one: fuzz("show --no-extent --json", one) for one in sorted(ids())}
    campaigns = {name: f"{flags} {SMALL}" for name, flags in CAMPAIGNS.items()}
    facts = {"named": named, "aliases": aliases, "campaigns": campaigns, "checks": CHECKS, "shown": shown}
    (HERE / "facts.json").write_text(as_text(facts))


if __name__ == "__main__":
    main()
