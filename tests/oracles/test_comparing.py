"""A shipped file against its original, judged in this process."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from oracles.blame.comparisons import blame_short_of_the_backend
from oracles.cases import Case, Script
from oracles.comparing.subject import Comparison
from oracles.pipeline.judging import judge

SCRIPT = """
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
inputs = (torch.randn(2, 4),)
torch.onnx.export(model, inputs, __file__.replace(".py", ".onnx"), dynamo=False)
"""


def test_a_file_is_held_against_its_script(tmp_path):
    (tmp_path / "m.py").write_text(SCRIPT)
    script = Case(Script(str(tmp_path / "m.py")), "torchscript", 17)
    assert judge(Comparison(script, str(tmp_path / "m.onnx")).case, ["onnxruntime"]).unchecked == ()

    model = onnx.load(tmp_path / "m.onnx")
    weight = next(one for one in model.graph.initializer if one.name == "2.weight")
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.01), weight.name))
    onnx.save(model, tmp_path / "stale.onnx")
    case = Comparison(script, str(tmp_path / "stale.onnx")).case
    (bug,) = judge(case, ["onnxruntime"]).bugs
    (blame,) = blame_short_of_the_backend(case, bug)
    assert (bug.symptom, blame.project, blame.site.module) == ("value", "file", "2 (Linear)")
    assert "'2.weight' differs" in " ".join(blame.evidence)
