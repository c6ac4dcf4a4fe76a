from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from tests.support import plant, run_script

TORCHSCRIPT = "check --exporter torchscript --opset 17"


def script(name, expression, rest="inputs = (torch.tensor([1.0, 2.0]),)"):
    Path(name).write_text(f"import torch\n\n\ndef model(x):\n    return {expression}\n\n\n{rest}\n")


def model(name, body="y = Neg(x)", dtype="float", opset=17):
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g ({dtype}[2] x) => ({dtype}[2] y) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), name)


def test_every_file_gets_its_row_and_the_highest_status_wins(fuzz, tmp_path):
    script("good.py", "x.cos()")
    script("bad.py", "x.sin()")
    model("fine.onnx")
    model("invalid.onnx", "y = Sin(x)", "int32")
    files = "good.py missing.py bad.py fine.onnx invalid.onnx"
    ran = fuzz(f"{TORCHSCRIPT} {files} --json --plugin", plant(tmp_path, "sin", "return x"))
    assert [(row["file"], row["verdict"], row["symptom"], row["blame"]) for row in ran.json] == [
        ("good.py", "pass", None, None),
        ("missing.py", None, None, None),
        ("bad.py", "bug", "value", "exporter"),
        ("fine.onnx", "pass", None, None),
        ("invalid.onnx", "bug", "invalid_model", "exporter"),
    ]
    assert ran.status == 2
    assert not Path("fuzz-corpus.db").exists()


def test_a_refusal_names_the_users_line_and_fails_only_on_request(fuzz, tmp_path):
    script("m.py", "x.sin()")
    plugin = plant(tmp_path, "sin", "raise RuntimeError('sin is not supported')")
    ran = fuzz(f"{TORCHSCRIPT} m.py --plugin", plugin)
    assert (ran.status, "m.py:5: return x.sin()" in ran.out) == (0, True)
    assert fuzz(f"{TORCHSCRIPT} m.py --fail-on gap --plugin", plugin).status == 1


@pytest.mark.parametrize("expression", ["x + torch.rand(2)", "x + torch.empty(2)"])
def test_what_pytorch_leaves_open_is_no_bug(fuzz, expression):
    script("m.py", expression)
    assert fuzz(f"{TORCHSCRIPT} m.py --json").json[0]["verdict"] in ("unspecified", "pass")


def test_further_inputs_are_run_on_the_same_export(fuzz, tmp_path):
    script("m.py", "x.sin()", "inputs = (torch.zeros(2),)\nmore_inputs = [(torch.ones(3),)]\ndynamic_axes = {0: [0]}")
    plugin = plant(tmp_path, "sin", "return g.op('Abs', x)")
    (row,) = fuzz(f"{TORCHSCRIPT} m.py --json --no-reduce --corpus c.db --plugin", plugin).json
    assert row["message"].startswith("input set 1")
    assert "name it with --script" in fuzz("replay --corpus c.db").out
    assert fuzz("replay --corpus c.db --script m.py --plugin", plugin).status == 1
    fuzz("report --corpus c.db --out out --script m.py")
    assert run_script(f"out/{row['id']}/repro.py", plugin).returncode == 1


def test_each_unusable_file_gets_one_line_that_names_the_cause(fuzz):
    Path("empty.py").touch()
    script("no_inputs.py", "x", "")
    script("raises.py", "x", "1 / 0")
    script("unfit.py", "x @ torch.ones(3)")
    script("bare.py", "x", "inputs = 2")
    for name in ("cut", "shape", "dtype", "names"):
        model(f"{name}.onnx")
    Path("cut.onnx").write_bytes(Path("cut.onnx").read_bytes()[:20])
    np.savez("shape.npz", x=np.ones(3, np.float32))
    np.savez("dtype.npz", x=np.ones(2))
    np.savez("names.npz", z=np.ones(2, np.float32))
    causes = {
        "empty.py": "empty",
        "no_inputs.py": "does not define `inputs`",
        "raises.py": "ZeroDivisionError",
        "unfit.py": "unfit.py:5",
        "bare.py": "must be a tuple",
        "cut.onnx": "truncated",
        "shape.onnx": "has shape [3]",
        "dtype.onnx": "is float64",
        "names.onnx": "inputs are ['x']",
    }
    ran = fuzz(TORCHSCRIPT, *causes)
    assert ran.status == 2
    for line, (file, cause) in zip(ran.err.splitlines(), causes.items(), strict=True):
        assert line.startswith(f"error: {file}: ")
        assert cause in line
