"""A user's mistake is named, and is not called a bug in the fuzzer."""

from pathlib import Path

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
