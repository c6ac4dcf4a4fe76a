"""Calls into a worker: that their names are true, and what becomes of a death in one."""

import ast
import os
from pathlib import Path

from oracles.blame.decide import blame
from oracles.cases import program_case
from tests.support import X, call, program

ROOT = Path(__file__).parents[2]
SIN = program_case(program([[1, 2]], call("torch.sin", X)), "torchscript", 17)
COS = program_case(program([[1, 2]], call("torch.cos", X)), "torchscript", 17)
BACKENDS = """
import ctypes, onnx
from fuzzer.api import Backend, Depth, Failed, register_backend
from oracles.backends.registry import BACKENDS

ort = BACKENDS["onnxruntime"]

class Touchy(Backend):
    name, install, probe, script = "touchy", "", ort.probe, None

    def run(self, model, feeds, optimize=False):
        return ort.run(onnx.load_from_string(model.SerializeToString().replace(b"Sin", b"Cos")), feeds)

    def explain(self, model, feeds):
        ctypes.string_at(0)

class Sticky(Touchy):
    name, errors = "sticky", []

    def run(self, model, feeds, optimize=False):
        if self.name == "sticky" and model.graph.node[0].op_type == "Sin":
            self.errors.append("an illegal memory access")
        if self.errors:
            raise Failed(self.errors[0], Depth.GPU)
        return ort.run(model, feeds)

    def explain(self, model, feeds):
        return ""

class Neighbour(Sticky):
    name = "neighbour"

for backend in (Touchy(), Sticky(), Neighbour()):
    register_backend(backend)
"""


def test_each_module_of_a_worker_is_the_one_that_mypy_sees():
    found = 0
    for path in [*ROOT.glob("fuzzer/**/*.py"), *ROOT.glob("oracles/**/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom)]
        imported = {alias.name: f"{node.module}.{alias.name}" for node in imports for alias in node.names}
        for node in nodes:
            if isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("in_worker("):
                assert node.value.args[0].value == imported[node.targets[0].id], path
                found += 1
    assert found


def test_a_death_in_an_experiment_is_on_record(worker_with, tmp_path):
    (tmp_path / "backends.py").write_text(BACKENDS)
    worker = worker_with(str(tmp_path / "backends.py"))
    blamed = blame(worker, SIN, *worker.judge(SIN, ("touchy",)).failures)
    assert (blamed.project, blamed.site.name) == ("touchy", "Sin")
    assert blamed.evidence[-1] == "Asking touchy for its graph gave no answer: the process dies of SIGSEGV."
    assert [(death.activity.stage, death.activity.project) for death in worker.deaths] == [("run", "touchy")]


def test_a_campaign_counts_the_deaths_beside_its_cases(fuzz, tmp_path):
    (tmp_path / "backends.py").write_text(BACKENDS)
    flags = "--opset 17 --op sin --dtype float32 --max-nodes 1 --cases 3 --workers 1 --seed 1 --json"
    assert fuzz(f"run {flags} --plugin backends.py --backend touchy").json["side_deaths"] >= 1
    assert fuzz(f"run {flags} --backend onnxruntime").json["side_deaths"] == 0


def test_an_error_on_the_gpu_reaches_no_other_model_or_backend(worker_with, tmp_path):
    (tmp_path / "backends.py").write_text(BACKENDS)
    worker = worker_with(str(tmp_path / "backends.py"))
    failures = worker.judge(SIN, ("sticky", "neighbour")).failures
    assert [(one.backend, one.verdict) for one in failures] == [("sticky", "bug"), ("neighbour", "unspecified")]
    blame(worker, SIN, failures[0])  # runs the faulty node again, on purpose
    process = worker.call(os.getpid)
    assert worker.judge(COS, ("sticky", "neighbour")).failures == ()
    assert worker.call(os.getpid) == process
