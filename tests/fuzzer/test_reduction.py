from pathlib import Path

import onnx.parser
import pytest

from tests.support import plant, plugin, run_script

NET = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = torch.nn.Conv2d(3, 16, 3), torch.nn.Linear(30, 10)

    def forward(self, image, scale):
        hidden = self.conv(image).relu_()
        hidden = hidden.sin() * scale
        return {"logits": self.linear(hidden).tanh(), "more": [hidden.mean()]}


model, inputs = Net(), (torch.randn(1, 3, 32, 32),)
export_kwargs = {"kwargs": {"scale": torch.tensor(2.0)}}
"""


def test_a_script_is_cut_down_to_each_fault_and_its_line(fuzz, tmp_path):
    Path("mön dèle.py").write_text(NET)
    plugins = [f"--plugin={plant(tmp_path, op, 'return x', f'{op}.py')}" for op in ("sin", "tanh")]
    rows = fuzz("check --exporter torchscript --opset 17 --json --corpus c.db", "mön dèle.py", *plugins).json
    assert [(row["ops"], row["line"].split(":")[1]) for row in rows] == [(["sin"], "11"), (["tanh"], "12")]
    assert fuzz("replay --corpus c.db", *plugins).status == 1
    fuzz("report --corpus c.db --out out", rows[0]["id"])
    assert "weights and inputs from that model" in Path(f"out/{rows[0]['id']}/report.md").read_text()


def test_a_graph_is_cut_down_without_stopping_the_fusion_at_fault(fuzz):
    body = "a = Abs(x) b = Add(a, two) c = Mul(b, b) q = MatMul(b, c) p = Mul(q, three) d = Neg(p) y = Add(d, x)"
    text = f"g (float[2, 2] x) => (float[2, 2] y) <float two = {{2}}, float three = {{3}}> {{ {body} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), "m.onnx")
    fault = plugin("fused_matmul")
    (row,) = fuzz("check m.onnx --json --corpus c.db --plugin", fault).json
    assert (row["ops"], row["blame"]) == (["MatMul", "Mul"], "onnxruntime-optimizer")
    fuzz("report --corpus c.db --out out --plugin", fault)
    repro = f"out/{row['id']}/repro.py"
    # The script for an ONNX file loads no plugins by itself.
    Path("faulty.py").write_text(f"import runpy\nrunpy.run_path({fault!r})\nrunpy.run_path({repro!r})\n")
    with_the_fault = run_script("faulty.py")
    assert (with_the_fault.returncode, run_script(repro).returncode) == (1, 0)
    assert "Traceback" not in with_the_fault.stderr


@pytest.mark.parametrize("alone", ["[][0]", "g.op('Not', x)"], ids=["an export error", "an invalid model"])
def test_a_fault_that_only_a_piece_has_is_not_the_models(fuzz, tmp_path, alone):
    Path("model.py").write_text("import torch\nmodel = lambda x: x.sin().tanh()\ninputs = (torch.ones(2),)\n")
    wrong_on_an_input = f"return {alone} if x.node().kind() == 'prim::Param' else g.op('Tanh', x)"
    plugins = (
        plant(tmp_path, "sin", "return g.op('Cos', x)", "sin.py"),
        plant(tmp_path, "tanh", wrong_on_an_input, "tanh.py"),
    )
    rows = fuzz("check model.py --exporter torchscript --opset 17 --json", *(f"--plugin={one}" for one in plugins)).json
    assert [(row["symptom"], row["ops"]) for row in rows] == [("value", ["sin"])]


def check(fuzz, tmp_path, expression, example, **faults):
    Path("model.py").write_text(f"import torch\nmodel = lambda x: {expression}\ninputs = ({example},)\n")
    plugins = (f"--plugin={plant(tmp_path, op, body, f'{op}.py')}" for op, body in faults.items())
    return fuzz("check model.py --exporter torchscript --opset 17 --json --corpus c.db", *plugins).json


@pytest.mark.parametrize(
    ("expression", "tanh"),
    [
        ("torch.where(x > 9, x.tanh(), x.sin())", "return x"),
        ("torch.stack([(x + 1).tanh(), x.sin()])", "return x if x.node().kind() == 'prim::Param' else g.op('Tanh', x)"),
    ],
    ids=["masked in the model", "right in the model"],
)
def test_a_wrong_piece_that_does_the_model_no_harm_is_not_blamed(fuzz, tmp_path, expression, tanh):
    rows = check(fuzz, tmp_path, expression, "torch.ones(2)", sin="return g.op('Cos', x)", tanh=tanh)
    assert [row["ops"] for row in rows] == [["sin"]]


def test_a_piece_keeps_the_models_dtype(fuzz, tmp_path):
    check(fuzz, tmp_path, "x.abs().neg()", "torch.ones(2, dtype=torch.int32)", neg="return g.op('Abs', x)")
    assert [row["dtypes"] for row in fuzz("list --corpus c.db --json").json] == [["int32"]]


def test_no_innocent_translator_is_named_for_a_whole_model(fuzz, tmp_path):
    Path("model.py").write_text("import torch\nmodel = lambda x: x.sin().exp().tanh()\ninputs = (torch.ones(2),)\n")
    ran = fuzz(
        "check model.py --exporter torchscript --opset 17 --no-reduce --plugin",
        plant(tmp_path, "sin", "return g.op('Cos', x)"),
    )
    assert (ran.status, "See tanh" in ran.out, "See exp" in ran.out) == (1, False, False)
