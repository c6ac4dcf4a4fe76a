"""The pipeline with a step in it, proved on toy transforms."""

import numpy as np
import onnx.parser
import pytest

from oracles.cases import Case, Script, Step
from oracles.remote import in_worker
from tests.support import plant, run_script

implied_steps = in_worker("oracles.pipeline.implied_steps")

TOYS = """
import ctypes, inspect
from oracles.stages import under_test
from oracles.transforms.base import Contract, Rewriter, register_transform


def rewrite(model, skip=""):
    for node in model.graph.node:
        if node.op_type == "Sin" and skip != "swap":
            node.op_type = "Cos"
        if node.op_type == "Tan":
            raise KeyError("a table is short")
        if node.op_type == "Asin":
            raise NotImplementedError("Asin")
        if node.op_type == "Acos":
            ctypes.string_at(0)
    return model


@register_transform
class Toy(Rewriter):
    name = "toy"

    def passes(self, model):
        return ["rename", "swap"]

    def apply(self, model, skip):
        with under_test():
            return rewrite(model, skip)

    def script(self, skip):
        return "import ctypes\\n" + inspect.getsource(rewrite) + "def transform(model):\\n    return rewrite(model)\\n"


@register_transform
class Rough(Toy):
    name, contract = "rough", Contract.STRUCTURE


@register_transform
class Careless(Toy):
    name = "careless"

    def apply(self, model, skip):
        return [][0]
"""


@pytest.fixture
def check(fuzz, tmp_path):
    (tmp_path / "toys.py").write_text(TOYS)

    def run(op, flags="--transform toy", suffix="py"):
        if suffix == "py":
            text = f"import torch\nmodel = lambda x: torch.{op}(x) * 2\ninputs = (torch.tensor([0.25, 0.5]),)\n"
            (tmp_path / "model.py").write_text(text)
        else:
            graph = f"g (float[2] x) => (float[2] y) {{ y = {op.title()}(x) }}"
            onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), "model.onnx")
            np.savez("model.npz", x=np.array([0.25, 0.5], np.float32))
        return fuzz(f"check model.{suffix} --exporter torchscript --opset 17 --plugin toys.py --json {flags}")

    return run


@pytest.mark.parametrize("suffix", ["py", "onnx"])
@pytest.mark.parametrize(("op", "symptom"), [("sin", "value"), ("tan", "transform_error"), ("acos", "crash")])
def test_a_transforms_bug_is_stored_replayed_and_reported(check, fuzz, tmp_path, op, symptom, suffix):
    (row,) = check(op, "--transform toy --corpus c.db", suffix).json
    assert [name.lower() for name in row["ops"]] == [op]
    assert (row["verdict"], row["symptom"], row["blame"]) == ("bug", symptom, "toy")
    flags = "--corpus c.db --plugin toys.py"
    assert (
        fuzz(f"show {row['id']} {flags} --no-extent --json").json["site"]
        == {"sin": "swap", "tan": "rewrite", "acos": ""}[op]
    )
    assert fuzz(f"replay {flags} --json").json[0]["result"] == "still failing"
    if op != "acos" and suffix == "onnx":
        assert fuzz(f"report {flags}").status == 0
        assert run_script(tmp_path / "reports" / row["id"] / "repro.py").returncode == 1


@pytest.mark.parametrize(
    ("op", "flags", "verdict", "blame"),
    [
        ("cos", "--transform toy", "pass", None),
        ("asin", "--transform toy", "gap", "toy"),
        ("sin", "--transform rough", "unspecified", None),
        ("tan", "--transform rough", "bug", "rough"),
        ("sin", "--transform toy --transform version-converter:18", "bug", "toy"),
        ("sin", "--transform onnxscript-optimizer --transform toy", "bug", "toy"),
    ],
)
def test_verdicts(check, op, flags, verdict, blame):
    assert [(row["verdict"], row["blame"]) for row in check(op, flags + " --no-reduce").json] == [(verdict, blame)]


def test_the_exporters_bug_is_not_laid_on_a_later_step(check, tmp_path):
    plugin = plant(tmp_path, "cos", "return g.op('Exp', x)")
    assert {row["blame"] for row in check("cos", f"--transform toy --plugin {plugin}").json} == {"exporter"}


def test_an_error_outside_the_library_is_ours(check):
    assert check("cos", "--transform careless").status == 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nothing", "there is no transform 'nothing': choose from "),
        ("backend-optimizer:onnxruntime", "there is no transform"),
        ("toy:fast", "takes no option"),
        ("version-converter", "needs an opset from 6"),
    ],
)
def test_a_wrong_name_or_option_is_refused(check, name, words):
    ran = check("cos", f"--transform {name}")
    assert (ran.status, words in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("exporter", "opset", "bare", "steps"),
    [
        ("torchscript", 17, 17, []),
        ("torchscript", 6, 7, ["version-converter:6"]),
        ("dynamo", 18, 18, ["onnxscript-optimizer"]),
        ("dynamo", 13, 18, ["version-converter:13", "onnxscript-optimizer"]),
        ("dynamo", 9, 18, ["onnxscript-optimizer", "version-converter:9"]),
    ],
)
def test_implied_steps(worker, exporter, opset, bare, steps):
    case = Case(Script("model.py"), exporter, opset, (Step("toy"),))
    spelled = worker.call(implied_steps.spell_out, case, "onnxruntime")
    assert (spelled.opset, list(map(str, spelled.steps))) == (bare, [*steps, "toy", "backend-optimizer:onnxruntime"])
    call = worker.call(implied_steps.export_call, case)
    assert call == worker.call(implied_steps.export_call, spelled)
    assert (call.opset, call.optimize) == (opset if opset > 10 else bare, exporter == "dynamo")
