"""Post-export tools: the real ones on models that they get right, and planted ones for each way to break a contract."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from oracles.cases import Step, program_case
from oracles.checks.onnx_unspecified import Scope, rules_for
from oracles.checks.seen_node import SeenNode
from oracles.remote import in_worker
from tests.support import V0, X, call, plant, plugin, program, run_script

experiments = in_worker("oracles.blame.experiments")
onnx_file = in_worker("oracles.subjects.onnx_file")

FAULTY = plugin("faulty_tools")
TOOLS = """
    onnxslim onnxsim onnxoptimizer graphsurgeon version-converter:18 float16 ort-float16 ort-transformers
    ort-quantize-dynamic ort-quantize-dynamic:per-channel ort-quantize-static ort-quantize-static:per-channel
""".split()  # noqa: SIM905
VALUES = np.random.default_rng(0).normal(size=(3, 8)).astype(np.float32)
# Two large weights in a row of a quantized product would saturate on some CPUs.
WEIGHT = ", ".join(f"{one:.3f}" for one in np.diag(np.linspace(0.3, 1.1, 8)).flat)
LAYER = f"""g (float[n, 8] x) => (float[n, 8] y) <float[8, 8] w = {{{WEIGHT}}}>
    {{ a = MatMul(x, w) b = Relu(a) c = Sin(b) y = Add(c, x) }}"""
TWO_INPUTS = "g (float[n, 8] x, float[n, 8] z) => (float[n, 8] y) {{ y = {} }}"


def save(folder, graph, **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    for node in model.graph.node:
        node.name = f"makes_{node.output[0]}"
    onnx.save(model, folder / "m.onnx")
    np.savez(folder / "m.npz", **{one.name: arrays.get(one.name, VALUES) for one in model.graph.input})
    return str(folder / "m.onnx")


def skip_unless_installed(toolchain, step):
    if problem := next(one for one in toolchain.inventory.transforms if one.name == step.transform).problem:
        pytest.skip(problem)


def with_step(case, name):
    return replace(case, steps=(Step.parse(name),))


@pytest.fixture
def check(fuzz, tmp_path):
    def run(graph, transform, flags="--no-search", **arrays):
        save(tmp_path, graph, **arrays)
        return fuzz(f"check m.onnx --transform {transform} --plugin {FAULTY} --json {flags}").json

    return run


@pytest.mark.parametrize("name", TOOLS)
def test_a_tool_passes_on_a_layer_and_each_of_its_passes_can_be_left_out(worker, toolchain, tmp_path, name):
    skip_unless_installed(toolchain, Step.parse(name))
    case = with_step(worker.call(onnx_file.read_case, save(tmp_path, LAYER), None), name)
    passes = worker.call(experiments.passes_of, case, 0)
    assert passes or name.startswith("version")
    judgement = worker.judge(case, ("onnxruntime",), quick=True)
    assert (judgement.failures, judgement.unchecked, judgement.inputs_judged) == ((), (), 1)
    for skipped in (*passes[:1], *passes[-3:]):
        assert all(one.has_model for one in worker.judge(case.skipping(0, skipped), (), quick=True).failures)


@pytest.mark.parametrize(
    ("transform", "body", "symptom", "words"),
    [
        ("reorders", "Sub(x, z)", "shape", "the inputs were ['x', 'z'], and are ['z', 'x']"),
        ("drops", "Neg(x)", "shape", "and are ['x']"),
        ("fixes", "Sub(x, z)", "shape", "was float32[?, 8], and is float32[3, 8]"),
        ("renames", "Sub(x, z)", "shape", "the outputs were ['y'], and are ['other']"),
    ],
)
def test_a_changed_interface_is_a_bug_with_a_script(check, fuzz, tmp_path, transform, body, symptom, words):
    row = check(TWO_INPUTS.format(body), transform, "--no-search --no-reduce --corpus c.db")[0]
    assert (row["verdict"], row["symptom"], row["blame"], words in row["message"]) == ("bug", symptom, transform, True)
    assert fuzz(f"report --corpus c.db --plugin {FAULTY}").status == 0
    assert run_script(tmp_path / "reports" / row["id"] / "repro.py").returncode == 1


def test_a_dropped_input_hides_no_wrong_value(check):
    rows = check(TWO_INPUTS.format("Sin(x)"), "drops", "--no-search --no-reduce")
    assert {row["symptom"] for row in rows} == {"shape", "value"}


def test_an_exact_tool_may_not_round_and_a_converter_may_do_no_more(check):
    for transform in ("halves", "swaps-in-half"):
        assert {(row["symptom"], row["blame"]) for row in check(LAYER, transform)} == {("value", transform)}


def test_values_that_float16_cannot_hold_are_the_models_fault(check):
    (row,) = check(TWO_INPUTS.format("Mul(x, z)"), "ort-float16", x=VALUES * 900, z=VALUES * 900)
    assert (row["verdict"], row["blame"], "float16 overflow" in row["message"]) == ("bug", "model", True)


def test_a_tool_leaves_no_file_behind(check, tmp_path):
    assert check(LAYER, "litters")[0]["verdict"] == "pass"
    assert not list(tmp_path.glob("litter*"))


def test_fix_offers_the_call_without_the_pass(check):
    (row,) = check(LAYER, "swaps", "--no-search --fix out")
    assert (row["ops"], row["site"]) == (["Sin"], "swap")
    assert "'swap' != \"swap\"" in row["workaround"]["transform_call"]


def test_fix_writes_an_export_without_the_pass(fuzz, tmp_path):
    (tmp_path / "m.py").write_text(
        "import torch\nmodel = lambda x: x.sin() * 2\ninputs = (torch.tensor([1.0, 2.0]),)\n"
    )
    (row,) = fuzz(f"check m.py --exporter torchscript --transform swaps --plugin {FAULTY} --fix out --json").json
    assert row["workaround"]["changes"] == ["with swap left out of swaps"]


@pytest.mark.parametrize(
    ("values", "last", "transform", "is_a_bug"),
    [
        ([1e30, 2.0], "torch.exp", "ort-float16", False),  # out of range
        ([2.9999, 0.5], "torch.floor", "ort-float16", False),  # at a threshold
        ([2.9999, 1.5], "torch.sin", "swaps-in-half", True),
    ],
)
def test_a_drawn_program_is_excused_only_for_its_precision(worker_with, values, last, transform, is_a_bug):
    case = program_case(program([values], call("torch.mul", X, X), call(last, V0)), "torchscript", 17)
    judgement = worker_with(FAULTY).judge(with_step(case, transform), ("onnxruntime",))
    assert (bool(judgement.bugs), judgement.inputs_judged) == (is_a_bug, 1)


def test_a_campaign_finds_the_tools_bug_and_not_the_exporters(fuzz, tmp_path):
    wrong_export = plant(tmp_path, "cos", "return g.op('Exp', x)")
    flags = f"--plugin {FAULTY} --plugin {wrong_export}"
    aim = "--op sin --op cos --dtype float32 --max-nodes 1 --exporter torchscript --opset 17 --cases 12 --seed 1"
    summary = fuzz(f"run --transform swaps {aim} --workers 1 {flags} --json").json
    (finding,) = fuzz("list --json").json
    assert (finding["transform"], finding["ops"], finding["stage"]) == ("swaps", ["sin"], "transform")
    assert summary["unchecked_cases"] > 0
    assert fuzz(f"report {flags}").status == 0
    script = tmp_path / "reports" / finding["id"] / "repro.py"
    assert "torch" not in script.read_text().replace("pytorch", "") and "parse_model" in script.read_text()
    assert run_script(script).returncode == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --transform nothing", "there is no transform 'nothing'"),
        ("run --transform ort-quantize-static:fast", "the only option"),
        ("check m.onnx --transform all", "is for `fuzz run`"),
    ],
)
def test_a_wrong_transform_is_refused(fuzz, tmp_path, line, words):
    save(tmp_path, LAYER)
    ran = fuzz(line)
    assert (ran.status, words in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("first", "dtype", "is_judged"), [(np.nan, "float32", False), (1.0, "bfloat16", False), (1.0, "float32", True)]
)
def test_a_quantizer_is_not_calibrated_on_nan_or_bfloat16(worker, first, dtype, is_judged):
    case = program_case(program([np.array([first, 2.0], dtype)], call("torch.flip", X, (0,))), "torchscript", 17)
    judgement = worker.judge(with_step(case, "ort-quantize-static"), ("onnxruntime",), quick=True)
    assert bool(judgement.rejected) != is_judged


@pytest.mark.parametrize(("weight", "is_a_bug"), [(127, False), (1, True)])
def test_only_a_sum_of_bytes_that_saturates_is_open(weight, is_a_bug):
    product = onnx.helper.make_node("MatMulInteger", ["a", "b"], ["y"])
    operands = [np.full((1, 2), 255, np.uint8), np.full((2, 1), weight, np.int8)]
    (rule,) = rules_for(product, [Scope.DRAWN_PROGRAMS])
    assert rule.open_elements(SeenNode(product, 17, operands, (1, 1), None)).any() != is_a_bug
    assert not rules_for(product, [Scope.ALWAYS, Scope.WITHOUT_TORCH])


@pytest.mark.parametrize(("transform", "is_a_bug"), [("ort-float16", False), ("halves", True)])
def test_a_converter_may_round_the_number_that_a_tensor_is_filled_with(worker_with, transform, is_a_bug):
    filled = program([[1.0, 2.0]], call("torch.full_like", X, 0.1), call("torch.maximum", V0, V0))
    dynamic = replace(filled, leaves=(replace(filled.leaves[0], dynamic_axes=(0,)),))
    case = with_step(program_case(dynamic, "torchscript", 17), transform)
    bugs = worker_with(FAULTY).judge(case, ("onnxruntime",)).bugs
    assert any(bug.symptom == "value" for bug in bugs) == is_a_bug


@pytest.mark.parametrize(("length", "is_judged"), [(3, False), (4, True)])
def test_a_tool_is_not_given_a_pool_whose_shape_is_disputed(worker_with, length, is_judged):
    pooled = program([np.ones((1, 1, length), np.float32)], call("F.max_pool1d", X, 2, padding=1, ceil_mode=True))
    judgement = worker_with(FAULTY).judge(with_step(program_case(pooled, "dynamo", 18), "swaps"), ("onnxruntime",))
    assert bool(judgement.rejected) != is_judged
