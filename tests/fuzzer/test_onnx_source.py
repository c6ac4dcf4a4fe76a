"""`--source onnx`, from a drawn graph to its report."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import triage
from oracles.cases import program_case
from oracles.checks.open_in_graphs import is_a_stated_limit, why_it_is_open
from oracles.results.failures import Failure, Flaw, Mismatch, Symptom, Verdict
from tests.support import V0, X, Y, graph, node, plugin, run_script

FAULTY = plugin("faulty_nodes")
AIMED = f"--source onnx --dtype float32 --opset 17 --cases 30 --seed 1 --workers 1 --plugin {FAULTY} --json"


def test_a_campaign_finds_a_wrong_attribute_minimal_and_at_its_node(fuzz):
    summary = fuzz(f"run --op LeakyRelu --backend onnxruntime {AIMED}").json
    assert (list(summary["by_exporter"]), summary["internal_errors"]) == (["onnx"], 0)
    (finding,) = fuzz("list --json").json
    assert (finding["blame"], finding["ops"], finding["exporter"]) == ("onnxruntime", ["LeakyRelu"], None)
    assert "alpha=" in finding["title"] and finding["tracker"] == "microsoft/onnxruntime"
    assert "LeakyRelu(x0, alpha=" in fuzz(f"show {finding['id']} --plugin {FAULTY}").out
    assert fuzz(f"replay --plugin {FAULTY}").status == 1
    assert fuzz("report --html").status == 0


def test_a_script_holds_the_model_as_text_and_passes_without_the_fault(fuzz, tmp_path):
    fuzz(f"run --op LeakyRelu --backend onnxruntime {AIMED}")
    assert fuzz(f"report --plugin {FAULTY}").status == 0
    (script,) = tmp_path.glob("reports/*/repro.py")
    assert "parse_model" in script.read_text() and "torch" not in script.read_text()
    assert run_script(script).returncode == 0


def test_where_the_reference_is_the_odd_one_out_the_finding_is_onnxs(worker_with, fuzz):
    fuzz(f"run --op Elu --backend onnxruntime --backend reference {AIMED}")
    assert {(one["blame"], one["tracker"]) for one in fuzz("list --json").json} == {("reference", "onnx/onnx")}


@pytest.mark.parametrize(("focus", "is_dropped"), [("Neg", True), ("LeakyRelu", False)])
def test_a_failure_that_does_not_need_the_asked_op_is_dropped(worker_with, toolchain, focus, is_dropped):
    worker, case = (
        worker_with(FAULTY),
        program_case(graph([[1.0]], node("Neg", X), node("LeakyRelu", V0, alpha=0.5)), "", 17),
    )
    failing = FailingCase(case, worker.judge(case, ("onnxruntime",), quick=True).bugs[0], {})
    assert triage(worker, failing, KnownTriggers(), toolchain, [focus]).is_off_topic == is_dropped


def test_a_crash_gets_its_report(fuzz, tmp_path):
    fuzz(f"run --op Softsign --backend onnxruntime --max-nodes 1 {AIMED} --cases 1")
    assert [(one["symptom"], one["blame"]) for one in fuzz("list --json").json] == [("crash", "onnxruntime")]
    assert fuzz(f"report --plugin {FAULTY}").status == 0
    assert "Softsign" in next(tmp_path.glob("reports/*/repro.py")).read_text()


def test_a_graph_goes_through_a_transform(fuzz):
    fuzz(f"run --op Sin --transform swaps --max-nodes 1 --plugin {plugin('faulty_tools')} {AIMED}")
    assert {(one["transform"], *one["ops"]) for one in fuzz("list --json").json} == {("swaps", "Sin")}


@pytest.mark.parametrize(
    ("program", "is_a_bug"),
    [
        (graph([[1.0, -2.0]], node("LeakyRelu", X, alpha=0.5)), True),
        (graph([[100.0, 1.0]], node("Exp", X), node("LeakyRelu", V0, alpha=0.5)), False),
        (graph([[[1.0, 3.0]], [2.0, 1.0]], node("LayerNormalization", X, Y, epsilon=0.25)), True),
        (graph([[[[1.0, 3.0]]], [2.0]], node("InstanceNormalization", X, Y, Y, epsilon=0.25)), False),
    ],
)
def test_only_what_the_spec_decides_is_a_bug(worker_with, program, is_a_bug):
    judgement = worker_with(FAULTY).judge(program_case(program, "", 17), ("onnxruntime",), quick=True)
    assert (bool(judgement.failures), bool(judgement.bugs)) == (True, is_a_bug)


@pytest.mark.parametrize(("x", "is_open"), [([1.0, 1.0], True), ([1.0, 2.0], False)])
def test_a_pools_position_is_open_only_among_equals(x, is_open):
    model = onnx.parser.parse_model(
        '<opset_import: ["": 17]> g (float[1, 1, 2] x) => (y, i) { y, i = MaxPool<kernel_shape = [2]>(x) }'
    )
    failure = Failure(Verdict.BUG, Symptom.VALUE, Flaw.PLAIN, "", mismatch=Mismatch(1, "1", "0"))
    assert bool(why_it_is_open(model, {"x": np.array([[x]])}, failure)) == is_open


@pytest.mark.parametrize(
    ("line", "expected", "is_open"),
    [
        ("y, h = RNN(x, x, x, x, x)", "0.0", True),
        ("y, h = RNN(x, x, x, x, x)", "0.5", False),
        ("h, y = RNN(x, x, x, x, x)", "0.0", False),
        ("y = RNN(x, x, x)", "0.0", False),
        ("a = RandomUniformLike(x) y = Hardmax(a)", "0.0", True),
        ('y = GridSample<mode = "cubic", padding_mode = "border">(x, x)', "0.5", True),
        ('y = GridSample<mode = "linear", padding_mode = "border">(x, x)', "0.5", False),
        ('y = GridSample<mode = "cubic">(x, x)', "0.5", False),
        ('y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [1], strides = [3]>(x)', "0.5", True),
        ('y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [3], strides = [3]>(x)', "0.5", False),
        ("y = Loop<body = b () => () {}>(x)", "1.0000002", True),
        ("y = Loop<body = b () => () {}>(x)", "1.0002", False),
    ],
)
def test_a_wrong_value_is_open_only_where_the_spec_is_silent(line, expected, is_open):
    model = onnx.parser.parse_model(f'<opset_import: ["": 20]> g (x) => (y) {{ {line} }}')
    failure = Failure(Verdict.BUG, Symptom.VALUE, Flaw.PLAIN, "", mismatch=Mismatch(0, expected, "1.0"))
    assert bool(why_it_is_open(model, {"other": np.float32([1])}, failure)) == is_open


@pytest.mark.parametrize(
    ("lines", "values", "is_open"),
    [
        ("y = Neg(x)", {"x": [1e-41]}, True),
        ("y = Neg(x)", {"x": [1e-30]}, False),
        ("a = Sin(x) y = NonZero(a)", {"a": [1.0]}, True),
        ("y = NonZero(x)", {"x": [1.0]}, False),
        ("y = Loop<body = b (i, bool c) => (bool d) { d = Less(i, x) }>(x)", {}, True),
        ("y = Loop<body = b (i, bool c) => (bool d) { d = Less(i, x) }>(x, x)", {}, False),
        ("y = Loop<body = b (i, bool c) => (bool d) { d = Identity(c) }>(x)", {}, False),
        ("y = Loop<body = b (i, bool c) => (int64 d) { d = Identity(i) }>(x, x)", {}, True),
        ('y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [3]>(x, w)', {"w": [[[1.0]]]}, True),
        ('y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>(x, w)', {"w": [[[1.0, 1.0]]]}, False),
        ("y = RandomUniformLike(x)", {}, False),
        ("a, y = Dropout(x)", {}, True),
        ("y = Dropout(x)", {}, False),
        ("y = PRelu(x, a)", {"x": [1.0], "a": [1.0, 2.0]}, True),
        ("y = PRelu(x, a)", {"x": [1.0, 2.0], "a": [1.0]}, False),
    ],
)
def test_a_wrong_shape_is_open_only_where_the_spec_is_silent_or_broken(lines, values, is_open):
    model = onnx.parser.parse_model(f'<opset_import: ["": 11]> g (x) => (y) {{ {lines} }}')
    failure = Failure(Verdict.BUG, Symptom.SHAPE, Flaw.PLAIN, "", mismatch=Mismatch(0, "[1]", "[2]"))
    assert bool(why_it_is_open(model, {key: np.float32(one) for key, one in values.items()}, failure)) == is_open


def test_a_bare_check_of_one_number_is_a_limit_and_a_broken_invariant_is_not():
    assert is_a_stated_limit("LRN: X_shape.NumDimensions() == 4 was false.")
    assert not is_a_stated_limit("shape_.Size() == new_shape.Size() was false.")
    assert not is_a_stated_limit("count == 1 was false. Tensor size (4) != new size (2)")


def test_merged_quantizers_are_excused_by_one_step_only():
    model = onnx.parser.parse_model("""<opset_import: ["": 17]> g (uint8[1] x, float s) => (y)
        { a = DequantizeLinear(x, s) m = Identity(a) b = QuantizeLinear(m, s) y = DequantizeLinear(b, s) }""")
    near = Failure(Verdict.BUG, Symptom.VALUE, Flaw.PLAIN, "", optimized=True, mismatch=Mismatch(0, "1.0", "1.2"))
    failures = [near, replace(near, mismatch=Mismatch(0, "1.0", "1.5")), replace(near, optimized=False)]
    assert [bool(why_it_is_open(model, {"s": np.array(0.25)}, one)) for one in failures] == [True, False, False]


def test_a_piece_of_a_users_file_gets_small_tensors(fuzz, tmp_path):
    text = "g (float[16, 32] x) => (float[16, 32] y) { a = Neg(x) y = LeakyRelu<alpha = 0.5>(a) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), tmp_path / "m.onnx")
    (row,) = fuzz(f"check m.onnx --backend onnxruntime --no-search --corpus c.db --plugin {FAULTY} --json").json
    assert fuzz(f"report --corpus c.db --plugin {FAULTY}").status == 0
    (given,) = onnx.load(tmp_path / "reports" / row["id"] / "model.onnx").graph.input
    assert (row["ops"], [dim.dim_value for dim in given.type.tensor_type.shape.dim]) == (["LeakyRelu"], [1, 1])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --source onnx --op conv", "did you mean Conv?"),
        ("run --source onnx --exporter dynamo", "has no exporter"),
        ("run --source onnx --op Gelu --opset 13", "Gelu is drawn at opsets 20 to"),
        ("run --source onnx --like m.py", "does not go with --source onnx"),
        ("run --op Conv", "there is no op 'Conv' in the catalogue"),
    ],
)
def test_what_cannot_be_drawn_is_refused(fuzz, line, words):
    ran = fuzz(line)
    assert (ran.status, words in ran.err) == (2, True)


def test_both_sources_share_a_campaign(fuzz):
    aim = "--source torch --source onnx --op relu --op Relu --exporter torchscript --backend onnxruntime"
    assert set(fuzz(f"run {aim} --cases 200 --workers 1 --seed 1 --json").json["by_exporter"]) == {
        "torchscript",
        "onnx",
    }
