"""The WebGPU provider on a software driver, and what is allowed to a backend that runs shaders."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.registry import BACKENDS
from oracles.cases import program_case
from oracles.checks.shaders import approximation_errors
from oracles.pipeline.judging import judge
from oracles.results.outputs import Output
from tests.support import X, call, program

VIEW = """
import onnx
from oracles.backends.registry import BACKENDS
print(BACKENDS["onnxruntime-webgpu"].explain(onnx.load("mixed.onnx"), {}))
"""


class OnShaders(OnnxRuntime):
    name, runs_shaders, has_the_optimizer_of = "on-shaders", True, "onnxruntime"
    error = 0.0

    def run(self, model, feeds, optimize=False):
        return off_by(super().run(model, feeds, optimize), self.error)


def off_by(result, error):
    return replace(result, outputs=[Output.of(np.nan_to_num(one.values) + np.float32(error)) for one in result.outputs])


@pytest.fixture
def on_shaders(monkeypatch):
    monkeypatch.setitem(BACKENDS, "on-shaders", OnShaders())

    def bugs(op, values, error=0.0):
        BACKENDS["on-shaders"].error = error
        case = program_case(program([values], call(f"torch.{op}", X)), "torchscript", 17)
        return [(bug.backend, bug.optimized) for bug in judge(case, ["on-shaders"]).bugs]

    return bugs


@pytest.mark.parametrize(
    ("op", "values", "error", "is_a_bug"),
    [
        ("sin", [0.5], 3e-4, False),
        ("sin", [0.5], 1e-2, True),
        ("abs", [0.5], 3e-4, True),
        ("sin", [1e20], 0.5, False),
        ("abs", [np.nan], 0, False),
    ],
)
def test_a_shader_may_be_off_only_as_far_as_its_language_allows(on_shaders, op, values, error, is_a_bug):
    assert on_shaders(op, values, error) == ([("on-shaders", False)] if is_a_bug else [])


@pytest.mark.parametrize("faulty", [OnnxRuntime, OnShaders])
def test_a_bug_of_the_shared_optimizer_is_not_the_providers(on_shaders, monkeypatch, faulty):
    real = faulty.run
    monkeypatch.setattr(faulty, "run", lambda *given: off_by(real(*given), given[3]))
    assert on_shaders("abs", [0.5]) == [(faulty.name, True)]


@pytest.mark.skipif("VULKAN_PREFIX" not in os.environ, reason="set VULKAN_PREFIX to a prefix with mesa-lavapipe")
def test_the_real_provider_runs_what_it_takes_and_says_what_that_is(tmp_path):
    bodies = {
        "taken": "(float[2] x) => (float[2] y) { y = Sin(x) }",
        "mixed": "(float[2] x) => (double[2] y) { t = Sin(x) u = Cast<to = 11>(t) y = Neg(u) }",
        "left": "(double[2] x) => (double[2] y) { y = Neg(x) }",
    }
    for name, body in bodies.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {body}')
        onnx.save(model, tmp_path / f"{name}.onnx")
    prefix = Path(os.environ["VULKAN_PREFIX"])
    driver = next(prefix.glob("share/vulkan/icd.d/lvp*.json"))
    paths = {"VK_ICD_FILENAMES": driver, "LD_LIBRARY_PATH": prefix / "lib", "PYTHONPATH": Path(__file__).parents[2]}

    def output_of(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=os.environ | paths, text=True)

    flags = ["--backend", "onnxruntime-webgpu", "--no-search", "--workers", "1", "--json"]
    rows = json.loads(output_of("-m", "fuzzer", "check", *(f"{name}.onnx" for name in bodies), *flags))
    assert [row["verdict"] for row in rows] == ["pass", "pass", "gap"]
    assert output_of("-c", VIEW) == "Nodes on the WebGPU provider: Sin\nNodes left to the CPU: Cast, Neg\n"


def test_only_a_function_has_the_wide_bound_of_half_precision():
    model = onnx.parser.parse_model('<opset_import: ["": 17]> g (x) => (y) { a = Log(x) y = Add(a, a) }')
    errors = approximation_errors(model, {"a": np.float16([1]), "y": np.float16([1])})
    assert errors["y"] < 1e-3 < 2.0**-7 < errors["a"]
