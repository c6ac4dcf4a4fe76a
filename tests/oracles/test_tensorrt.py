"""Depths 1 and 2 on the real TensorRT-RTX, from the model to the verdict."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from generators.program.values import from_array
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import BACKENDS
from oracles.backends.tensorrt import precision
from oracles.backends.tensorrt.backend import translate
from oracles.cases import Case, OnnxFile
from oracles.pipeline.judging import judge
from oracles.results.failures import Depth, Symptom, Verdict

trt = pytest.importorskip("tensorrt_rtx")
RTX = BACKENDS["tensorrt-rtx"]

upstream = pytest.mark.skipif(not trt.__version__.startswith("1.7."), reason="seen in TensorRT-RTX 1.7")


@pytest.fixture
def no_gpu():
    if RTX.probe().depth is Depth.GPU:
        pytest.skip("with a GPU, the engine gives the values")


def model_of(graph, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> graph {graph}')


def floats(*values):
    return np.array(values, np.float32)


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def failures(model, feeds):
    subject = OnnxFile("test", model.SerializeToString(), tuple((k, from_array(x)) for k, x in feeds.items()))
    judgement = judge(Case(subject, "", model.opset_import[0].version), ["onnxruntime", RTX.name])
    return [(failure.verdict, failure.symptom) for failure in judgement.failures if failure.backend == RTX.name]


def on_cpu(model, feeds):
    return translate(RTX.network(model, feeds), model, feeds)


CLIP = "({0}[3] x) => ({0}[3] y) {{ y = Clip<min = 2.0, max = 5.0>(x) }}"
TRILU = "(float[3, 3] x) => (float[3, 3] y) {{ y = Trilu{}(x) }}"
POOL = "(float[1, 1, 4] x) => (float[?, ?, ?] y) { y = MaxPool<ceil_mode = 1, kernel_shape = [1], strides = [2]>(x) }"
MATMUL = "(float[3] x, float[2, 3, 4] z) => (float[2, 4] y) { y = MatMul(x, z) }"
BUGS = {
    "integer Clip-6 loses its bounds": (
        model_of(CLIP.format("int32"), 10),
        {"x": np.array([0, 3, 9], np.int32)},
        Symptom.ACCEPTS_INVALID,
    ),
    "Trilu defaults to the lower triangle": (model_of(TRILU.format("")), {"x": ramp(3, 3)}, Symptom.VALUE),
    "ReduceL1 over no axes keeps signs": (
        model_of("(float[2] x) => (float[2] y) { y = ReduceL1<noop_with_empty_axes = 1>(x) }", 18),
        {"x": floats(-2, 1)},
        Symptom.VALUE,
    ),
    "Selu has the defaults of opset 1": (
        model_of("(float[1] x) => (float[1] y) { y = Selu(x) }"),
        {"x": floats(-20)},
        Symptom.VALUE,
    ),
    "fmod by infinity is NaN": (
        model_of("(float[1] x, float[1] z) => (float[1] y) { y = Mod<fmod = 1>(x, z) }"),
        {"x": floats(1.5), "z": floats(np.inf)},
        Symptom.VALUE,
    ),
    "ceil_mode adds a window": (model_of(POOL, 22), {"x": ramp(1, 1, 4)}, Symptom.SHAPE),
    "vector times batch": (model_of(MATMUL), {"x": ramp(3), "z": ramp(2, 3, 4)}, Symptom.RUNTIME_ERROR),
    "dot of empty vectors": (
        model_of("(float[0] x) => (float y) { y = MatMul(x, x) }"),
        {"x": floats()},
        Symptom.RUNTIME_ERROR,
    ),
}


@upstream
@pytest.mark.parametrize("name", BUGS)
def test_a_bug_gets_its_symptom(name):
    model, feeds, symptom = BUGS[name]
    assert failures(model, feeds) == [(Verdict.BUG, symptom)]


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (model_of(CLIP.format("float"), 10), {"x": floats(0, 3, 9)}),
        (model_of(TRILU.format("<upper = 1>")), {"x": ramp(3, 3)}),
        (model_of("(float[N, 2] x) => (float[2, N] y) { y = Transpose(x) }"), {"x": ramp(3, 2)}),
        (
            model_of("(float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"),
            {"x": ramp(6), "shape": np.array([3, 2])},
        ),
        (model_of("(double[2] x) => (double[2] y) { y = Neg(x) }"), {"x": np.array([1.5, -2])}),
    ],
    ids=["clip", "trilu", "dynamic axis", "shape input", "float64"],
)
def test_a_right_translation_is_evaluated_and_passes(model, feeds):
    assert on_cpu(model, feeds).depth is Depth.TRANSLATION
    assert failures(model, feeds) == []


@upstream
@pytest.mark.parametrize(
    ("graph", "x"),
    [
        ("(float[2, 2] x) => (float y) { y = Det(x) }", ramp(2, 2)),
        ("(int16[2] x) => (int16[2] y) { y = Abs(x) }", np.ones(2, np.int16)),
        ("(float[3] x) => (int64 y) { y = ArgMax<keepdims = 0>(x) }", ramp(3)),
        ("(uint8[2] x) => (uint8[2] y) <uint8[2] c = {1, 9}> { y = Div(x, c) }", np.ones(2, np.uint8)),
    ],
    ids=["op", "dtype", "rank", "uint8 constant"],
)
def test_a_refusal_is_a_gap(graph, x):
    assert failures(model_of(graph), {"x": x}) == [(Verdict.GAP, Symptom.RUNTIME_ERROR)]


@upstream
def test_a_shape_that_does_not_fit_an_untaken_branch_is_a_gap():
    model = model_of(
        """(float[N] x) => (float[N] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        shape = Shape(x)
        single = Equal(shape, one)
        y = If(single) <
            then_branch = a () => (float squeezed) { squeezed = Squeeze(x, zero) },
            else_branch = b () => (float[N] same) { same = Identity(x) }
        >
    }""",
        13,
    )
    with pytest.raises(Refused, match="reshape changes volume"):
        RTX.run(model, {"x": ramp(5)})
    assert "SHUFFLE" in RTX.explain(model, {"x": ramp(5)})


@upstream
def test_errors_name_their_depth():
    with pytest.raises(Refused) as refusal:
        RTX.run(model_of("(float[2, 2] x) => (float y) { y = Det(x) }"), {"x": ramp(2, 2)})
    with pytest.raises(Failed) as failure:
        RTX.run(*BUGS["dot of empty vectors"][:2])
    assert (refusal.value.depth, failure.value.depth) == (Depth.PARSE, Depth.BUILD)


LRN = model_of("(float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = LRN<size = 3>(x) }"), {"x": ramp(1, 3, 2, 2)}
FMOD = "(float[1] x, float[1] z) => (float[1] y) { y = Mod<fmod = 1>(x, z) }"


@pytest.mark.parametrize(
    ("model", "feeds", "reason"),
    [
        (*LRN, "LRN layers are not evaluated"),
        (model_of("(float[2] x) => (float[2] y) { y = Relu(x) }"), {"x": floats(np.nan, np.nan)}, "NaN"),
        (
            model_of("(int32[1] x, int32[1] z) => (int32[1] y) { y = Div(x, z) }"),
            {"x": np.array([-7], np.int32), "z": np.array([2], np.int32)},
            "quotient rounds",
        ),
        (
            model_of("(float[1, 2] x) => (int64[1, 1] y) { y = ArgMax<axis = 1>(x) }"),
            {"x": np.ones((1, 2), np.float32)},
            "tie",
        ),
        (
            model_of("(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"),
            {"x": ramp(3), "i": np.array([-1])},
            "negative indices",
        ),
        (model_of("(double[1] x) => (double[1] y) { y = Neg(x) }"), {"x": np.array([0.1])}, precision.NARROWED),
        (
            model_of("(float[N] x, float[2, M] z) => (float[?, ?] y) { s = Shape(z) y = Reshape(x, s) }"),
            {"x": floats(), "z": ramp(2, 0)},
            "placeholder",
        ),
        (model_of(FMOD), {"x": floats(1e9), "z": floats(-30)}, precision.FUSED),
        (model_of(FMOD), {"x": floats(1e38), "z": floats(-30)}, precision.NO_FRACTION),
    ],
    ids=["unknown layer", "NaN", "division", "tie", "negative index", "float64", "placeholder", "1e9", "1e38"],
)
def test_what_the_documentation_leaves_open_gets_no_verdict_on_values(model, feeds, reason):
    result = on_cpu(model, feeds)
    assert reason in result.note
    assert result.depth is Depth.BUILD
    assert [output.values for output in result.outputs] == [None]


NAN_BESIDE_NUMBERS = {"x": floats(np.nan, -1, 2, 3).reshape(2, 2)}


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("y = Neg(r)", [[None, 0], [-2, -3]]),
        ("n = Neg(r) t = Transpose(n) y = Concat<axis = 0>(t, r)", [[None, -2], [0, -3], [None, 0], [2, 3]]),
        ("i = Constant<value = int64[2] {1, 0}>() y = Gather(r, i)", [[2, 3], [None, 0]]),
        ("c = IsNaN(x) o = Cast<to = 1>(c) y = Where(c, o, r)", [[1, 0], [2, 3]]),
        ("y = MatMul(r, r)", [[None, None], [None, None]]),
    ],
    ids=["pointwise", "moved", "gathered", "not selected", "mixed"],
)
def test_no_verdict_reaches_only_the_elements_that_depend_on_it(rest, expected):
    model = model_of(f"(float[2, 2] x) => (float[?, ?] y, float[2, 2] other) {{ r = Relu(x) {rest} other = Neg(x) }}")
    y, other = on_cpu(model, NAN_BESIDE_NUMBERS).outputs
    marked = y.completed_by(np.full(y.shape, 99, np.float32))
    if marked is None:
        marked = np.full(y.shape, 99)
    assert np.where(marked == 99, None, marked).tolist() == expected
    assert other.values is not None


@upstream
@pytest.mark.usefixtures("no_gpu")
def test_an_element_with_no_verdict_hides_no_wrong_one_and_is_no_bug():
    model = model_of(FMOD.replace("[1]", "[2]"))
    assert failures(model, {"x": floats(5, 1e10), "z": floats(np.inf, 3)}) == [(Verdict.BUG, Symptom.VALUE)]
    assert failures(model, {"x": floats(5, 1e10), "z": floats(4, 3)}) == []


def test_the_explanation_lists_the_layers():
    text = RTX.explain(model_of("(float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": ramp(2)})
    assert text.splitlines() == ["input x: float32[2]", "y: float32[2] = UNARY(x, op=NEG)", "return y"]


# The package is installed in this environment, so the host hides it.
HOST = """\
import sys
sys.modules.update(dict.fromkeys(["oracles", "generators", "corpus", "fuzzer", "torch", "onnxruntime"]))
import numpy as np
import onnx
{script}
try:
    outputs = run(open("model.onnx", "rb").read(), dict(np.load("feeds.npz")))
except RuntimeError as error:
    print(isinstance(error, NotImplementedError) and "cannot tell" or "fails", error)
else:
    print(VALUES_KNOWN, SHAPES_KNOWN, [x.tolist() if VALUES_KNOWN else x.shape for x in outputs])
"""


def run_script(folder: Path, model, feeds, script=None, status=0):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feeds.npz", **feeds)
    (folder / "repro.py").write_text(HOST.format(script=script or RTX.script(model, feeds)))
    done = subprocess.run([sys.executable, "repro.py"], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout.splitlines()


@pytest.mark.usefixtures("no_gpu")
class TestScript:
    def test_evaluates_the_layers_and_says_where(self, tmp_path):
        lines = run_script(tmp_path, model_of(CLIP.format("float"), 10), {"x": floats(0, 3, 9)})
        assert lines[-1] == "True True [[2.0, 3.0, 5.0]]"
        assert "nothing ran on a GPU" in lines[-2]
        assert any("ACTIVATION" in line for line in lines)

    def test_names_the_elements_that_it_cannot_tell(self, tmp_path):
        lines = run_script(tmp_path, model_of("(float[2, 2] x) => (float[2, 2] y) { y = Relu(x) }"), NAN_BESIDE_NUMBERS)
        assert lines[-2].startswith("In output 0, 1 elements are shown as 0")
        assert lines[-1] == "True True [[[0.0, 0.0], [2.0, 3.0]]]"

    def test_gives_only_shapes_for_an_unknown_layer(self, tmp_path):
        assert run_script(tmp_path, *LRN)[-1] == "False True [(1, 3, 2, 2)]"

    def test_cannot_tell_once_the_parser_makes_other_layers(self, tmp_path):
        script = RTX.script(model_of(CLIP.format("float"), 10), {"x": ramp(3)})
        assert run_script(tmp_path, *LRN, script)[-1].startswith("cannot tell")

    @upstream
    @pytest.mark.parametrize("name", ["vector times batch", "dot of empty vectors"])
    def test_raises_where_the_parser_or_the_builder_fails(self, tmp_path, name):
        assert run_script(tmp_path, *BUGS[name][:2])[-1].startswith("fails")

    @upstream
    @pytest.mark.skipif(sys.platform == "win32", reason="expects a signal")
    def test_is_written_for_a_model_that_kills_the_parser(self, tmp_path):
        model = model_of("(float[0, 2] x) => (float[?, ?] y) { s = Constant<value = float[0] {}>() y = Split(x, s) }")
        run_script(tmp_path, model, {"x": ramp(0, 2)}, status=-signal.SIGSEGV)

    @upstream
    def test_sees_a_fix(self, tmp_path):
        script = RTX.script(*BUGS["ReduceL1 over no axes keeps signs"][:2])
        fixed = model_of("(float[2] x) => (float[2] y) { y = Abs(x) }")
        assert run_script(tmp_path, fixed, {"x": floats(-2, 1)}, script)[-1] == "True True [[2.0, 1.0]]"
