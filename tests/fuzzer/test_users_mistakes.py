"""A user's mistake is named, and is not called a bug in the fuzzer."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

SIN = "run --opset 17 --op sin --dtype float32 --max-nodes 1 --cases 2 --seed 1 --workers 1"
BACKEND = """\
from fuzzer.api import Backend, Depth, Installation, register_backend
class Mine(Backend):
    name, install = "mine", "-"
    def probe(self):
        return Installation("1", "-", Depth.CPU)
    def run(self, model, feeds, optimize=False):
        {}
    def script(self, model, feeds, optimize=False):
        return ""
register_backend(Mine())
"""
OP = """\
import torch
from fuzzer.api import Args, op
def mine(x):
    return x + 1
@op(mine)
def draw_mine(draw):
    return Args(draw.tensr())
"""


@pytest.mark.parametrize(
    ("source", "flags", "status", "words"),
    [
        (BACKEND.format("return resullt"), "--backend mine", 2, "NameError: name 'resullt' is not defined (mine.py:7)"),
        (BACKEND.format("raise RuntimeError('oh')"), "--backend mine", 3, "RuntimeError: oh (mine.py:7)"),
        (OP, "--backend onnxruntime --op mine --cases 9", 2, "no attribute 'tensr' (mine.py:7)"),
        ("import os\nos.abort()\n", "", 2, "loads the plugin mine.py, the process dies of SIGABRT"),
    ],
    ids=["typo in a backend", "other error in a backend", "typo in an op", "crash"],
)
def test_an_error_in_a_plugin_is_the_plugins(fuzz, source, flags, status, words):
    Path("mine.py").write_text(source)
    ran = fuzz(f"{SIN} --plugin mine.py {flags}")
    assert (ran.status, words in ran.err, "bug in the fuzzer" in ran.err) == (status, True, False)


@pytest.mark.parametrize("command", ["run --junit", "replay --junit", "check model.py --junit", "report --out"])
def test_a_path_that_cannot_be_written_is_refused_at_the_start(fuzz, command):
    Path("file").touch()
    ran = fuzz(command, "file/junit.xml")
    assert (ran.status, "cannot write" in ran.err, [path.name for path in Path().iterdir()]) == (2, True, ["file"])


def test_suffixes_match_in_any_letter_case(fuzz):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {y = Neg(x)}'
    )
    Path("a.ONNX").write_bytes(model.SerializeToString())
    with open("a.NPZ", "wb") as file:
        np.savez(file, x=np.ones(2, np.float32))
    Path("b.PY").write_text("import torch\nmodel, inputs = torch.neg, (torch.ones(2),)\n")
    rows = fuzz("check a.ONNX b.PY --exporter torchscript --no-search --workers 1 --json").json
    assert [(row["verdict"], row["made_up_inputs"]) for row in rows] == [("pass", None)] * 2
