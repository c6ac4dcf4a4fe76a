"""Each oracle, proved on a fault that is planted in an exporter, an optimizer or a backend."""

import numpy as np
import pytest

from oracles.blame.decide import blame
from oracles.cases import Case, Script, program_case
from oracles.repro.building import build_repro
from oracles.results.blame import Node, Pass
from oracles.results.repro import Start
from tests.support import V0, V1, X, call, plant, plugin, program, run_script

ORT = ("onnxruntime",)
SIN = program_case(program([[1, 2]], call("torch.sin", X)), "torchscript", 17)


@pytest.mark.parametrize(
    ("body", "verdict", "symptom", "words"),
    [
        ("return g.op('Cos', x)", "bug", "value", "expected 0.909"),
        ("return g.op('Cast', g.op('Sin', x), to_i=11)", "bug", "dtype", "expected float32, got float64"),
        ("return g.op('Flatten', g.op('Sin', x))", "bug", "shape", "expected [2], got [2, 1]"),
        ("return g.op('Not', x)", "bug", "invalid_model", "Not-1 does not allow float32 for input X"),
        ("return g.op('PRelu', x, g.op('Cast', x, to_i=7))", "bug", "invalid_model", "gets float32 and int64"),
        ("return g.op('Sin', x, axis_i=0)", "bug", "invalid_model", "Unrecognized attribute"),
        ("return g.op('org.pytorch.aten::ATen', x).setType(x.type())", "bug", "invalid_model", "left untranslated"),
        ("return g.op('Gather', x, g.op('Cast', g.op('Exp', x), to_i=7))", "bug", "runtime_error", "Gather"),
        ("return [][0]", "bug", "export_error", "IndexError"),
        ("return None + 1", "bug", "export_error", "unsupported operand"),
        ("assert not args and x is None, 'only 4D inputs are supported'", "gap", "export_error", "only 4D"),
        ("return g.op('ConstantFill', x).setType(x.type())", "bug", "runtime_error", "ConstantFill"),
        ("return g.op('made_up::Sin', x).setType(x.type())", "bug", "runtime_error", "made_up"),
        ("raise RuntimeError('sin is not supported here')", "gap", "export_error", "not supported"),
        ("return ctypes.string_at(0)", "bug", "crash", "SIGSEGV"),
    ],
)
def test_a_planted_fault_is_seen_and_laid_at_the_exporter(worker_with, tmp_path, body, verdict, symptom, words):
    worker = worker_with(plant(tmp_path, "sin", body))
    (failure,) = worker.judge(SIN, ORT).failures
    assert (failure.verdict, failure.symptom) == (verdict, symptom)
    assert words in failure.message
    blamed = blame(worker, SIN, failure)
    assert blamed.project == "exporter"
    assert symptom == "crash" or ("planted", "plant.py") in [(one.function, one.file) for one in blamed.translators]


def test_a_hang_is_a_timeout_of_the_stage_that_hangs(worker_with, tmp_path):
    (failure,) = worker_with(plant(tmp_path, "sin", "time.sleep(60)"), seconds=2).judge(SIN, ORT).failures
    assert (failure.symptom, failure.stage) == ("timeout", "export")


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_a_right_translation_passes(worker, exporter):
    judgement = worker.judge(program_case(SIN.program, exporter, 18), ORT)
    assert (judgement.failures, judgement.depths) == ((), {"onnxruntime": "cpu"})


def test_an_undefined_program_gets_no_verdict(worker):
    division = program([np.array([1]), np.array([0])], call("torch.floor_divide", X, X), call("torch.fmod", X, 0))
    assert worker.judge(program_case(division, "torchscript", 17), ORT).rejected


BACKEND = """
import onnx
from fuzzer.api import Backend, register_backend
from oracles.backends.registry import BACKENDS

class Confused(Backend):
    name, install = "confused", ""
    probe, script = BACKENDS["onnxruntime"].probe, None

    def run(self, model, feeds, optimize=False):
        wrong = onnx.load_from_string(model.SerializeToString().replace(b"Sin", b"Cos"))
        return BACKENDS["onnxruntime"].run(wrong, feeds)

register_backend(Confused())
"""


def test_a_backend_is_blamed_for_the_node_that_it_gets_wrong(worker_with, tmp_path):
    (tmp_path / "backend.py").write_text(BACKEND)
    worker = worker_with(str(tmp_path / "backend.py"))
    case = program_case(
        program([[1, 2]], call("torch.sin", X), call("torch.abs", X), outputs=("v0", "v1")), "torchscript", 17
    )
    (failure,) = worker.judge(case, ("onnxruntime", "confused")).failures
    blamed = blame(worker, case, failure)
    assert (blamed.project, blamed.site) == ("confused", Node("Sin"))


@pytest.mark.parametrize(("op", "rule"), [("torch.sin", "Sin rule"), ("torch.tanh", "TanhToSigmoid")])
def test_an_optimizers_bug_names_its_rule(worker_with, op, rule):
    worker = worker_with(plugin("rewrite_rules"))
    case = program_case(program([[1, 2]], call("torch.neg", X), call("torch.neg", V0), call(op, V1)), "dynamo", 18)
    blamed = blame(worker, case, *worker.judge(case, ORT).failures)
    assert (blamed.project, blamed.site) == ("onnxscript-optimizer", Pass(rule))


@pytest.mark.parametrize(
    ("fault", "exporter", "symptom", "project"),
    [
        ("shared_helpers", "torchscript", "value", "exporter"),
        ("dynamo_translation", "dynamo", "value", "exporter"),
        ("rewrite_rules", "dynamo", "value", "onnxscript-optimizer"),
        ("crashing_kernel", "dynamo", "crash", "onnxruntime"),
        ("fused_matmul", "torchscript", "value", "onnxruntime-optimizer"),
        ("fused_matmul", "dynamo", "value", "onnxruntime-optimizer"),
    ],
)
def test_a_script_shows_each_kind_of_bug_that_the_docs_list(worker_with, tmp_path, fault, exporter, symptom, project):
    script = tmp_path / "model.py"
    script.write_text("import torch\nmodel = lambda x: (x.sin() * 3) @ x\ninputs = (torch.ones(2, 2),)\n")
    worker, case = worker_with(plugin(fault)), Case(Script(str(script)), exporter, 18 if exporter == "dynamo" else 17)
    (failure,) = worker.judge(case, ORT).bugs
    assert (failure.symptom, blame(worker, case, failure).project) == (symptom, project)


def test_the_script_of_a_wrong_type_shows_that_and_not_another_fault_beside_it(worker_with, tmp_path):
    both = plant(tmp_path, "sin", "return g.op('Not', x, axis_i=0)", "both.py")
    other = plant(tmp_path, "sin", "return g.op('Sin', x, axis_i=0)", "other.py")
    worker = worker_with(both)
    (failure,) = worker.judge(SIN, ORT).failures
    repro = worker.call(build_repro, SIN, failure, start=Start.SUBJECT, plugins=["both.py"], look_inside=True)
    (tmp_path / "repro.py").write_text(repro.script)
    shown = run_script(tmp_path / "repro.py", both)
    assert (shown.returncode, "X is tensor(float)" in shown.stdout) == (1, True)
    assert run_script(tmp_path / "repro.py", other).returncode == 0
