from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

from fuzzer.models.check import Checker
from fuzzer.models.files import Opened
from fuzzer.models.fix import Fixer
from fuzzer.models.fix_results import WrittenExport
from fuzzer.models.input_search import Budget
from fuzzer.workers.toolchain import Toolchain
from oracles.cases import Case, Script
from tests.support import plant, plugin, run_script

TORCHSCRIPT = "check --exporter torchscript --opset 17"
WRONG_TRANSLATIONS = """\
import torch
from onnxscript import opset18


def planted(x):
    return opset18.Cos(x)


custom_translation_table = {torch.ops.aten.silu.default: planted, torch.ops.aten.mish.default: planted}
"""


def script(path, body, rest="inputs = (torch.tensor([1.0, 2.0]),)", parameters="x"):
    Path(path).write_text(f"import torch\n\n\ndef model({parameters}):\n    return {body}\n\n\n{rest}\n")
    return str(path)


def run_export(folder, *arrays):
    assert run_script(f"{folder}/export.py").returncode == 0
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    feeds = {value.name: np.float32(array) for value, array in zip(session.get_inputs(), arrays, strict=True)}
    return session.run(None, feeds)[0]


class NoWriter:
    """A fresh process takes longer than all the rest."""

    def write(self, worker, case, standard):
        return WrittenExport("", tuple(map(str, case.subject.cures)), case.exporter, case.opset, 1)


@pytest.fixture
def changes(toolchain):
    """Of the first export that passes."""

    def first_passing(worker, path, exporter, opset, reduces=False):
        backends = tuple(one for one in toolchain.inventory.backends if one.name == "onnxruntime")
        tools, case = Toolchain(toolchain.inventory, backends), Case(Script(path), exporter, opset)
        checker = Checker(tools, Budget(), reduces, [Fixer(tools, Budget(), NoWriter()).fix])
        export = checker.check(worker, path, lambda *_: Opened(case)).workarounds.export
        return export and export.changes

    return first_passing


def test_two_ops_without_a_translation_are_both_decomposed(fuzz):
    ops = """
for name, kernel in (("twice", lambda x: x * 2), ("less", lambda x: x - 1)):
    torch.library.define(f"mine::{name}", "(Tensor x) -> Tensor")
    torch.library.impl(f"mine::{name}", "CompositeExplicitAutograd", kernel)
inputs, dynamic_axes = (torch.tensor([1.0, 2.0]),), {0: [0]}
"""
    script("it's mine.py", "torch.ops.mine.less(torch.ops.mine.twice(x))", ops)
    ran = fuzz("check --fix out --json", "it's mine.py")
    (row,) = ran.json
    assert (row["verdict"], row["workaround"]["exporter"]) == ("gap", "dynamo")
    assert [change.split()[1] for change in row["workaround"]["changes"]] == ["mine.twice", "mine.less"]
    assert row["workaround"]["inputs_judged"] > 30
    assert [str(path) for path in Path("out").rglob("*")] == ["out/it's mine", row["workaround"]["export"]]
    assert run_export("out/it's mine", [1, 2, 3]).tolist() == [1, 3, 5]


def test_the_model_takes_the_scripts_inputs_in_order_and_the_folder_can_be_moved(fuzz, tmp_path, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    inputs = "inputs = dict(y=torch.ones(2), unused=torch.ones(3), x=torch.ones(2))"
    script("m.py", "x.sin() - y", inputs, "x, unused, y")
    ran = fuzz(f"{TORCHSCRIPT} m.py --fix out --plugin", plant(tmp_path, "sin", "return x"))
    assert (ran.status, "Workaround: out/m/export.py exports it at opset 16" in ran.out) == (1, True)
    monkeypatch.chdir(tmp_path)
    Path("project").rename("moved")
    assert run_export("moved/out/m", [1, 2], [0, 0, 0], [0, 0]).tolist() == [-1, -2]


def test_nothing_is_written_if_a_fresh_process_exports_another_model(fuzz, tmp_path):
    rest = "import sys\nscale = 1 if 'oracles' in sys.modules else 2\ninputs = (torch.ones(2),)"
    script("m.py", "x.sin() * scale", rest)
    ran = fuzz(f"{TORCHSCRIPT} m.py --fix out --json --plugin", plant(tmp_path, "sin", "return x"))
    assert (ran.json[0]["workaround"], list(Path("out").iterdir())) == (None, [])
    assert "the model.onnx that a fresh process writes does not" in ran.err


def test_a_cure_must_pass_on_inputs_that_nobody_gave(changes, worker_with, tmp_path):
    clipping = "return g.op('Sin', g.op('Clip', x, *(g.op('Constant', value_float_f=end) for end in (-9.0, 2.0))))"
    right_up_to_two = plant(tmp_path, "sin", clipping, "16.py", opset=16)
    wrong = plant(tmp_path, "sin", "return x", "17.py")
    path = script(
        tmp_path / "m.py", "x.cumsum(0).sin()", "inputs, dynamic_axes = (torch.tensor([0.9, 1.1]),), {0: [0]}"
    )
    assert changes(worker_with(right_up_to_two, wrong), path, "torchscript", 17) == (
        "with the dynamo exporter at opset 17",
    )


def test_each_of_two_wrong_ops_gets_its_cure_and_no_other_op_does(changes, worker_with, tmp_path):
    (wrong := tmp_path / "wrong.py").write_text(WRONG_TRANSLATIONS)
    path = script(tmp_path / "m.py", "torch.nn.functional.mish(torch.nn.functional.silu(x.exp()))")
    assert changes(worker_with(str(wrong)), path, "dynamo", 18, reduces=True) == (
        "with aten.silu decomposed by PyTorch",
        "with aten.mish decomposed by PyTorch",
    )


def test_a_wrong_op_behind_a_refusal_is_found_and_cured_too(changes, worker_with, tmp_path):
    refusal = "def refuse(x): raise NotImplementedError\ncustom_translation_table[torch.ops.aten.mish.default] = refuse"
    (wrong := tmp_path / "wrong.py").write_text(WRONG_TRANSLATIONS + refusal)
    path = script(tmp_path / "m.py", "torch.nn.functional.mish(torch.nn.functional.silu(x.abs().sqrt().neg().cos()))")
    assert changes(worker_with(str(wrong)), path, "dynamo", 18) == (
        "with aten.mish decomposed by PyTorch",
        "with aten.silu decomposed by PyTorch",
    )


def test_only_the_guilty_rule_is_left_out(changes, worker_with, tmp_path):
    path = script(tmp_path / "m.py", "x.sin()")
    assert changes(worker_with(plugin("rewrite_rules")), path, "dynamo", 18) == (
        "without onnxscript's rewrite 'Sin rule'",
    )


def test_a_fault_in_a_runtimes_optimizer_gets_its_session_option(fuzz):
    graph = "g (float[2, 2] x, float[2, 2] w) => (float[2, 2] y) { t = Transpose(x)\n y = MatMul(t, w) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), "m.onnx")
    workaround = fuzz("check m.onnx --fix out --json --plugin", plugin("fused_matmul")).json[0]["workaround"]
    assert workaround["export"] is None
    assert workaround["session_option"].endswith("disabled_optimizers=['MatmulTransposeFusion'])")


def test_the_flag_is_mentioned_only_where_it_can_help(fuzz, tmp_path):
    script("good.py", "x.cos()")
    script("bad.py", "x.sin()")
    wrong = plant(tmp_path, "sin", "return x")
    assert fuzz(f"{TORCHSCRIPT} bad.py good.py --no-search --no-reduce --plugin", wrong).out.count("--fix") == 1
    assert "--fix" not in fuzz(f"{TORCHSCRIPT} good.py --no-search").out


@pytest.mark.parametrize(
    ("arguments", "cause"), [("m.py --fix m.py", "cannot write to the folder m.py"), ("m.py a/m.py --fix out", "both")]
)
def test_a_folder_that_cannot_take_the_results_is_refused_at_once(fuzz, arguments, cause):
    script("m.py", "x")
    ran = fuzz(f"check {arguments}")
    assert (ran.status, cause in ran.err) == (2, True)
