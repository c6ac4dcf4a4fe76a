from dataclasses import replace

import numpy as np

from generators.program.program import Leaf
from generators.program.values import from_array
from oracles.cases import program_case
from tests.support import V0, X, call, program

ORT = ("onnxruntime",)
FAULTS = """
from onnxscript import opset18 as op
import torch

export = torch.onnx.export
table = {torch.ops.aten.sin.default: lambda x: op.Cos(x), torch.ops.aten.tan.default: lambda x: [][0]}

def counted(*args, **options):
    with open(__file__ + ".log", "a") as log:
        log.write("export\\n")
    return export(*args, **options, custom_translation_table=table)

torch.onnx.export = counted
"""


def dynamic(subject):
    more = (from_array(np.ones(5, np.float32)),)
    return replace(subject, leaves=(Leaf("x0", subject.leaves[0].value, "input", (0,), more),))


def test_batched_and_lone_verdicts_agree(worker_with, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    worker = worker_with(str(tmp_path / "faults.py"))
    programs = [
        program([[1, 2]], call("torch.abs", X), call("torch.mul", V0, 0.5), outputs=("v0", "v1")),
        program([[1, 2]], call("torch.sin", X)),
        program([[1, 2]], call("torch.tan", X), call("torch.neg", V0)),
        dynamic(program([[1, 2, 3]], call("torch.cumsum", X, 0))),
        program([[3, 4]], call("torch.mul", X, 0.5)),
    ]
    cases = [program_case(subject, "dynamo", 18) for subject in programs]
    worker.export_ahead(cases)
    together = [[one.identity for one in worker.judge(case, ORT, quick=True).failures] for case in cases]
    assert (tmp_path / "faults.py.log").read_text() == "export\n"
    alone = [[one.identity for one in worker.judge(case, ORT).failures] for case in cases]
    assert together == alone
    assert [[identity[1] for identity in one] for one in alone] == [[], ["value"], ["export_error"], [], []]
