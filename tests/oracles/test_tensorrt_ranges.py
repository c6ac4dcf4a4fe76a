"""With dynamic axes, TensorRT builds one engine for their range."""

from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

from generators.program.values import from_array
from oracles.backends.registry import BACKENDS
from oracles.backends.tensorrt.library import Parsed
from oracles.cases import Case, OnnxFile, Script
from oracles.pipeline.judging import judge
from oracles.pipeline.loaded_case import load
from oracles.repro.building import build_repro
from oracles.results.failures import Flaw, Verdict
from oracles.results.repro import Start

pytest.importorskip("tensorrt_rtx")
RTX = BACKENDS["tensorrt-rtx"]

DECLARED = """\
import torch
def model(unused, x):
    return x.topk(3)[0]
inputs = (torch.ones(2), torch.ones(4, 5))
dynamic_shapes = (None, {0: torch.export.Dim("batch", min=2, max=16), 1: torch.export.Dim.DYNAMIC})
"""
FROZEN = """\
import torch
def model(x):
    return x.reshape(int(x.shape[0]) * 2, 2) + 1
inputs, dynamic_axes = (torch.ones(3, 4),), {0: [0]}
"""


def script(tmp_path, source):
    (tmp_path / "m.py").write_text(source)
    return Case(Script(str(tmp_path / "m.py")), "torchscript", 17)


def test_a_range_is_the_declared_one_or_else_one_that_the_model_takes(tmp_path):
    (ends,) = load(script(tmp_path, DECLARED)).input_sets[0].ranges().values()
    assert ends == ((2, 5), (4, 5), (16, 10))


def test_one_engine_serves_every_input_within_the_range(monkeypatch):
    built, build = [], Parsed.build
    RTX.probe()
    monkeypatch.setattr(
        Parsed, "build", lambda self, gpu, ranges=None: built.append(ranges) or build(self, gpu, ranges)
    )
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    )
    case = Case(OnnxFile("m", model.SerializeToString(), (("x", from_array(np.ones(4, np.float32))),)), "", 17)
    for size in (4, 1, 50, 8):
        judgement = judge(replace(case, inputs=(from_array(np.ones(size, np.float32)),)), [RTX.name], quick=True)
        assert (judgement.unchecked, judgement.inputs_judged) == ((), 1)
    assert built == [{"x": ((1,), (4,), (8,))}, None]


def test_a_range_that_does_not_build_is_a_gap_and_the_values_are_still_compared(tmp_path):
    case = script(tmp_path, FROZEN)
    judgement = judge(case, [RTX.name])
    (gap,) = judgement.failures
    assert (gap.verdict, gap.kind, judgement.inputs_judged) == (Verdict.GAP, Flaw.SHAPE_RANGE, 1)
    assert "from [1, 4] to [6, 4]" in gap.message
    with pytest.raises(SystemExit, match="1"):
        exec(
            build_repro(case, gap, start=Start.FINISHED_MODEL, plugins=(), look_inside=True).script,
            {"__name__": "__main__"},
        )
