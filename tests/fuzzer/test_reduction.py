from pathlib import Path

import onnx.parser

from tests.support import only_with, plant, run_script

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


@only_with(onnxruntime="1.32")
def test_a_graph_is_cut_down_without_stopping_the_fusion_at_fault(fuzz):
    body = "a = Abs(x) b = Add(a, two) c = Mul(b, b) q = Div(one, b) p = Mul(q, c) d = Neg(p) y = Add(d, x)"
    text = f"g (int64[8] x) => (int64[8] y) <int64 one = {{1}}, int64 two = {{2}}> {{ {body} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), "m.onnx")
    (row,) = fuzz("check m.onnx --json --corpus c.db").json
    assert (row["ops"], row["blame"]) == (["Div", "Mul"], "onnxruntime-optimizer")
    fuzz("report --corpus c.db --out out")
    assert run_script(f"out/{row['id']}/repro.py").returncode == 1


@only_with(torch="2.13", onnxscript="0.7.2")
def test_a_fault_that_only_a_piece_has_is_not_the_models(fuzz):
    Path("model.py").write_text(
        "import torch\n"
        "model = lambda x: torch.nn.functional.avg_pool2d(x.contiguous(), 2, divisor_override=1)\n"
        "inputs = (torch.ones(1, 1, 2, 2),)\n"
    )
    assert [row["symptom"] for row in fuzz("check model.py --exporter dynamo --json").json] == ["value"]
