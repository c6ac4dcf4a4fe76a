"""The torch-mlir, TVM and OpenVINO backends, on the real libraries."""

import functools
import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from generators.program.values import from_array
from oracles import messages
from oracles.backends.base import Backend, Failed, Refused, Unavailable
from oracles.backends.registry import BACKENDS
from oracles.cases import Case, OnnxFile
from oracles.pipeline.judging import judge
from oracles.results.failures import Depth, Symptom, Verdict

MODULES = {"torch-mlir": "torch_mlir", "tvm": "tvm", "openvino": "openvino"}
# The releases in which the upstream bugs below were seen.
BUGGY = {"torch-mlir": "20261001", "tvm": "0.27.", "openvino": "2026.5."}

every_consumer = pytest.mark.parametrize("name", MODULES)


@functools.cache
def version(name: str) -> str:
    return BACKENDS[name].probe().version


def installed(name: str) -> Backend:
    if importlib.util.find_spec(MODULES[name]) is None:
        pytest.skip(f"{name} is not installed")
    return BACKENDS[name]


def buggy(name: str) -> Backend:
    backend = installed(name)
    if not version(name).startswith(BUGGY[name]):
        pytest.skip(f"seen in {name} {BUGGY[name]}")
    return backend


def parse(text: str, opset: int = 17) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "mine": 1]> test {text}')


def floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def verdicts(backend: Backend, model: onnx.ModelProto, **feeds: np.ndarray) -> list[tuple[Verdict, Symptom]]:
    subject = OnnxFile("test.onnx", model.SerializeToString(), tuple((k, from_array(v)) for k, v in feeds.items()))
    judgement = judge(Case(subject, "", model.opset_import[0].version), ["onnxruntime", backend.name])
    return [(failure.verdict, failure.symptom) for failure in judgement.failures]


def kind(backend: Backend, model: onnx.ModelProto, **feeds: np.ndarray) -> str:
    with pytest.raises(Failed) as caught:
        backend.run(model, feeds)
    return messages.normalize(str(caught.value))


TWO_OUTPUTS = parse(
    """(float[N, 3] x, float[1] unused, float[3] b) => (float[N, 2] y, bool[N, 3] z)
    <float[3, 2] w = {1, 2, 3, 4, 5, 6}> { y = MatMul(x, w)  z = Less(x, b) }"""
)
UNKNOWN_OP = parse("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = mine.Unheard(x, w) }")


def test_the_registry_imports_none_of_the_libraries():
    code = f"import sys, oracles.backends.registry; assert not sys.modules.keys() & {set(MODULES.values())}"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
    assert not any(BACKENDS[name].by_default for name in MODULES)


@every_consumer
def test_a_missing_library_is_one_line(name, monkeypatch):
    monkeypatch.delitem(sys.modules, f"oracles.backends.{MODULES[name]}.driver", raising=False)
    monkeypatch.setitem(sys.modules, MODULES[name], None)
    with pytest.raises(Unavailable, match=f"^{name} is not installed$"):
        BACKENDS[name].probe()


@every_consumer
def test_runs_with_weights_a_dynamic_axis_and_an_unused_input(name):
    backend = installed(name)
    feeds = {"x": floats(4, 3), "unused": floats(1), "b": -floats(3)}
    result = backend.run(TWO_OUTPUTS, feeds)
    y, z = (output.values for output in result.outputs)
    assert result.depth == backend.probe().depth == Depth.CPU
    np.testing.assert_allclose(y, feeds["x"] @ np.arange(1, 7).reshape(3, 2), rtol=1e-5)
    np.testing.assert_array_equal(z, feeds["x"] < feeds["b"], strict=True)
    assert "matmul" in backend.explain(TWO_OUTPUTS, feeds).lower().replace("aten.mm", "matmul")


@every_consumer
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "bfloat16"])
def test_dtypes_cross_intact(name, dtype):
    x = np.array([[1, 200, 3], [4, 5, 6]]).astype(np.longlong if dtype == "int64" else dtype)  # as ONNX Runtime gives
    model = parse(f"({dtype}[2, 3] x) => ({dtype}[3, 2] y) {{ y = Transpose <perm = [1, 0]> (x) }}")
    (output,) = installed(name).run(model, {"x": x}).outputs
    assert output.dtype == dtype
    assert output.values.tobytes() == x.T.tobytes()


@every_consumer
def test_an_op_that_it_lacks_is_a_gap(name):
    with pytest.raises(Refused, match=r"^[^\n]*Unheard"):
        installed(name).run(UNKNOWN_OP, {"x": floats(2)})


@every_consumer
def test_an_error_of_ours_is_not_laid_at_the_backend(name):
    with pytest.raises(KeyError):
        installed(name).run(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), {})


@every_consumer
def test_the_script_stands_alone(name, tmp_path):
    script = installed(name).script(TWO_OUTPUTS, {})
    assert "oracles" not in script
    checks = f"""
feeds = dict(x=np.ones((1, 3), "f4"), unused=np.ones(1, "f4"), b=np.arange(3, dtype="f4"))
assert [y.tolist() for y in run({TWO_OUTPUTS.SerializeToString()!r}, feeds)] == [[[9, 12]], [[False, False, True]]]
try:
    run({UNKNOWN_OP.SerializeToString()!r}, dict(x=np.ones(2, "f4")))
except RuntimeError as error:
    assert not isinstance(error, NotImplementedError)
    print("raised")
"""
    (tmp_path / "repro.py").write_text(f"import numpy as np\nimport onnx\n{script}\n{checks}")
    done = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "raised", done.stderr


def test_torch_mlir_takes_pads_as_an_attribute():
    pad = 'Pad <mode = "reflect", pads = [0, 0, 1, 1, 0, 0, 1, 1]>'
    model = parse(f"(float[1, 1, 3, 3] x) => (float[1, 1, 5, 5] y) {{ y = {pad} (x) }}", 6)
    assert verdicts(buggy("torch-mlir"), model, x=floats(1, 1, 3, 3)) == []


def test_torch_mlir_trips_over_pads_as_an_input():
    model = parse('(float[1, 3, 3] x, int64[6] p) => (float[1, 3, 5] y) { y = Pad <mode = "reflect"> (x, p) }')
    backend, feeds = buggy("torch-mlir"), {"x": floats(1, 3, 3), "p": np.array([0, 0, 1, 0, 0, 1])}
    assert verdicts(backend, model, **feeds) == [(Verdict.BUG, Symptom.RUNTIME_ERROR)]
    assert kind(backend, model, **feeds).startswith("lowering: Pad: failed to legalize torch.aten.")


def test_torch_mlir_gives_one_kind_for_an_old_form_of_an_op():
    kinds = {
        kind(
            buggy("torch-mlir"),
            parse(f"({dtype}[{n}] x) => ({dtype}[1, {n}] y) {{ y = Unsqueeze <axes = [0]> (x) }}", opset),
            x=np.ones(n, array_type),
        )
        for dtype, array_type, n, opset in [("float", "f4", 2, 9), ("int32", "i4", 5, 12)]
    }
    assert kinds == {"ONNX to torch: Unsqueeze: failed to legalize onnx.Unsqueeze; passes at a newer opset"}


def test_torch_mlir_survives_a_failed_assertion():
    model = parse("(float[N] x, float[M] y) => (float[N] z) { z = Add(x, y) }")
    assert kind(installed("torch-mlir"), model, x=floats(2), y=floats(3)).startswith("run: ")


def test_torch_mlir_returns_outputs_that_share_memory():
    model = parse(
        """(float[2] x) => (float[2] y, float[2] same, float[2] given, float[2] fixed)
        { y = Neg(x)  same = Identity(y)  given = Identity(x)  fixed = Constant <value = float[2] {3, 4}> () }"""
    )
    outputs = installed("torch-mlir").run(model, {"x": np.array([1, 2], np.float32)}).outputs
    assert [output.values.tolist() for output in outputs] == [[-1, -2], [-1, -2], [1, 2], [3, 4]]


def test_torch_mlir_ignores_a_stale_type_for_an_output():
    model = parse("(float[2] x) => (float[2] y) <float[N] y> { y = Neg(x) }")
    assert installed("torch-mlir").run(model, {"x": floats(2)}).outputs[0].shape == (2,)


def test_torch_mlir_does_not_answer_for_the_way_on_from_linalg(monkeypatch):
    backend = installed("torch-mlir")
    monkeypatch.setattr(backend.driver, "TO_LLVM", "convert-math-to-libm")  # which rejects an integer abs
    result = backend.run(parse("(int32[2] x) => (int32[2] y) { y = Abs(x) }"), {"x": np.ones(2, np.int32)})
    assert (result.depth, result.outputs[0].values) == (Depth.BUILD, None)


@pytest.mark.parametrize(
    ("text", "opset", "feeds"),
    [
        ("(float[3] x, int64[1] k) => (float[2] y, int64[2] i) { y, i = TopK(x, k) }", 17, {"k": np.array([2])}),
        ("(float[3] x) => (int64 y) { s = Shape(x)  y = Size(s) }", 17, {}),
        ("(float[3] x, int64[1] n) => (seq(float[3]) y) { y = SplitToSequence(x, n) }", 17, {"n": np.array([3])}),
        ("(float[3] x) => (int64[1] y) { y = ArgMin <axis = -1> (x) }", 9, {}),
        ("(int32[3] n) => (int32[3] y) { y = Pow(n, n) }", 17, {"n": np.ones(3, np.int32)}),
    ],
    ids=["must be constant", "cannot handle", "only constants supported", "negative axis too early", "floats only"],
)
def test_tvm_is_not_blamed_for_a_limit(text, opset, feeds):
    with pytest.raises(Refused):
        buggy("tvm").run(parse(text, opset), {"x": floats(3), **feeds})


def test_tvm_gives_one_kind_across_shapes_and_dtypes():
    kinds = {
        kind(buggy("tvm"), parse(f"({name}[{n}] x) => ({name}[{n}] y) {{ y = Elu(x) }}"), x=np.ones(n, dtype))
        for name, dtype, n in [("float16", "f2", 2), ("double", "f8", 5)]
    }
    assert kinds == {"import: Elu: TypeError: Binary operators must have the same datatype for both operands."}


@pytest.mark.parametrize(
    ("name", "x"),
    [
        ("double", np.array([1 + 1e-12])),
        ("int64", np.array([2**40])),
        ("int64", np.array([2**20])),
        ("uint8", np.array([200], np.uint8)),
        ("int32", np.array([2**20], np.int32)),
    ],
    ids=["float64", "large input", "large result", "uint8 overflow", "int32 overflow"],
)
def test_openvino_is_not_blamed_for_narrowing(name, x):
    backend, model = installed("openvino"), parse(f"({name}[1] x) => ({name}[1] y) {{ y = Mul(x, x) }}")
    (output,) = backend.run(model, {"x": x}).outputs
    assert (output.dtype, output.shape, output.values) == (x.dtype.name, (1,), None)
    assert verdicts(backend, model, x=x) == []


def test_openvino_is_judged_where_the_integers_fit():
    model = parse(
        """(uint8[3] x) => (uint8[2] y) <int64[1] start = {1}, int64[1] end = {9223372036854775807}>
        { s = Slice(x, start, end)  y = Mul(s, s) }"""
    )
    (output,) = installed("openvino").run(model, {"x": np.array([200, 2, 3], np.uint8)}).outputs
    assert output.values.tolist() == [4, 9]


def test_openvino_is_not_blamed_for_the_last_bit_of_a_quotient():
    model = parse("(float[64] x, float[64] d) => (float[64] y) { q = Div(x, d)  y = Floor(q) }")
    backend, x = installed("openvino"), floats(64)
    assert backend.run(model, {"x": x, "d": x}).outputs[0].values is None
    assert backend.run(model, {"x": x, "d": x * 3}).outputs[0].values is not None


def test_openvino_casts_nan_to_false():
    model = parse("(float[2] x) => (bool[2] y) { b = Cast <to = 9> (x)  y = Not(b) }")
    x = np.array([np.nan, 0], np.float32)
    assert verdicts(buggy("openvino"), model, x=x) == [(Verdict.BUG, Symptom.VALUE)]


def test_openvino_names_the_op_and_the_reason():
    model = parse("(float[4, 2] x, int64[3, 1] i) => (float[3, 1] y) { y = GatherElements <axis = 1> (x, i) }")
    found = kind(buggy("openvino"), model, x=floats(4, 2), i=np.zeros((3, 1), np.int64))
    assert found.startswith("import: GatherElements: Shapes [] and [] are not consistent")
