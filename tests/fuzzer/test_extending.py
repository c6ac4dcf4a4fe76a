import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "extending.md").read_text()
PLUGIN = DOCS / "examples/soft_clip.py"


def test_the_worked_example_finds_its_bug(fuzz, tmp_path):
    _, *arguments = shlex.split(re.search(r"\$ (fuzz run .*)", PAGE)[1].replace("docs/", f"{DOCS}/"))
    assert fuzz("", *arguments, "--seed", 1, "--workers", 1, "--max-nodes", 3).status == 0
    (found,) = fuzz("list --json --op soft_clip --symptom value").json
    assert (found["ops"], found["symptom"], found["blame"]) == (["soft_clip"], "value", "exporter")
    assert "the plugin soft_clip.py" in fuzz("replay", found["id"]).out
    fuzz("report --out out --plugin", PLUGIN, found["id"])
    script = [sys.executable, tmp_path / "out" / found["id"] / "repro.py", PLUGIN]
    assert subprocess.run(script, capture_output=True, check=False).returncode == 1


def test_the_hypothesis_example_fails_readably(tmp_path):
    (tmp_path / "soft_clip.py").write_text(PLUGIN.read_text())
    (tmp_path / "test_it.py").write_text(re.search(r"```python\n(from hypothesis.*?)```", PAGE, re.DOTALL)[1])
    command = [sys.executable, "-m", "pytest", "--hypothesis-seed=1", "test_it.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "AssertionError: value (torchscript, opset 17, onnxruntime)" in done.stdout
    assert "v0 = soft_clip(x0, limit=0.5)" in done.stdout


LIBRARY = """
import torch
from onnxscript import opset18
from fuzzer.api import Args, op

@torch.library.custom_op("mylib::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x + x

twice.register_fake(torch.empty_like)
op("torch.ops.mylib.twice")(lambda draw: Args(draw.tensor()))
"""


@pytest.mark.parametrize(
    ("exporter", "translation", "symptom"),
    [
        ("dynamo", "custom_translation_table = {torch.ops.mylib.twice.default: lambda x: opset18.Neg(x)}", "value"),
        ("torchscript", "(g.op('Add', x, x), x)", "export_error"),
        ("torchscript", "g.op('Cast', x, to_i=7).setType(x.type())", "dtype"),
        ("torchscript", "g.op('org.pytorch.aten::ATen', x).setType(x.type())", "invalid_model"),
    ],
)
def test_what_goes_wrong_in_a_custom_translation_is_caught(fuzz, exporter, translation, symptom):
    if exporter == "torchscript":
        translation = f"torch.onnx.register_custom_op_symbolic('mylib::twice', lambda g, x: {translation}, 9)"
    Path("mine.py").write_text(f"{LIBRARY}{translation}\n")
    flags = "--opset 18 --backend onnxruntime --dtype float32 --cases 3 --max-nodes 1 --seed 1 --workers 1"
    assert fuzz(f"run --plugin mine.py --op twice --exporter {exporter} {flags}").status == 0
    assert [(one["ops"], one["symptom"]) for one in fuzz("list --json").json] == [(["twice"], symptom)]


def test_an_installed_plugin_needs_no_flag(fuzz, tmp_path, monkeypatch):
    (tmp_path / "soft_clip.py").write_text(PLUGIN.read_text())
    info = tmp_path / "mine-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnx_export_fuzzer.plugins]\nmine = soft_clip\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "soft_clip" in [one["name"] for one in fuzz("ops --json").json]
