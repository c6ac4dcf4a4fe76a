"""The benchmark of missed plants: its own measure, and its way into the oracles."""

import numpy as np
import onnx.parser
import pytest

from benchmarks import missed
from benchmarks.missed_parts.float64 import Yardstick
from oracles.cases import Case, Script

X = np.array([1, -2, np.nan], np.float16)


def scaling(factor, op="Mul"):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        scaling (float16[3] x) => (float16[3] y) {{
            wide = Constant <value_float = {factor}> ()
            factor = Cast <to = 10> (wide)
            y = {op} (x, factor)
        }}""")


@pytest.mark.parametrize(
    ("planted", "eager", "start"),
    [
        (scaling(2.1), 2 * X, "5.0% off"),
        (scaling(2.01), 2 * X, None),
        (scaling(2.1, "And"), 2 * X, None),
        (scaling(2.1), 3 * X, None),
    ],
    ids=["beside a NaN", "too small", "invalid", "no right value"],
)
def test_which_plants_count(planted, eager, start):
    error = Yardstick(scaling(2.0), [{"x": X}], [[eager]]).measure(planted)
    assert error is None if start is None else error.startswith(start)


def test_a_plant_reaches_the_oracles(worker_with, tmp_path):
    script = tmp_path / "model.py"
    script.write_text("import torch\nmodel, inputs = lambda x: x.sin() * 3, (torch.arange(4.0),)\n")
    worker, case = worker_with(missed.PLUGIN), Case(Script(str(script)), "torchscript", 17)
    assert missed.verdict_of(worker, case) == ("pass", "")
    for kind in ("constant", "op", "operand"):
        trial = missed.try_plant(worker, "model", case, kind, seed=0, attempts=20)
        assert (trial.kind, trial.verdict, trial.detail.partition(":")[0]) == (kind, "bug", "value")
