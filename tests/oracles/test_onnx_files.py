"""A bare ONNX file is judged by a majority: healthy ones pass, and planted faults beside them are found."""

import copy

import numpy as np
import onnx
import onnx.parser
import pytest

from generators.program.values import from_array
from oracles.backends import reference_driver
from oracles.backends.base import Backend, Failed, Refused, Result
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE
from oracles.cases import Case, OnnxFile
from oracles.pipeline.judging import judge
from oracles.results.failures import Depth, Symptom
from oracles.results.outputs import Output
from oracles.subjects import onnx_rounding, opinions

X = np.random.default_rng(0).standard_normal((2, 2, 4)).astype(np.float32)
SAME = "(float[2,2,4] x) => (float[2,2,4] y)"
TWO_OPS = "(float[2,2,4] x) => (float[2,2,4] y, float[2,2,4] z) { y = Tanh(x) z = Exp(x) }"
RUN_ORT, RUN_REFERENCE = FAST_WITNESS.run, REFERENCE.run


def parse(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> g {text}')


def hear(model, backend="onnxruntime", **feeds):
    tensors = tuple((name, from_array(array)) for name, array in (feeds or {"x": X}).items())
    return judge(Case(OnnxFile("m.onnx", model.SerializeToString(), tensors), "", 0), [backend])


def passes(judgement):
    return not judgement.failures and not judgement.unchecked


def swapping(run, old, new, only_optimized=False):
    """A `run` that computes one op as another."""

    def wrong(model, feeds, optimize=False):
        model = copy.deepcopy(model)
        for node in model.graph.node:
            if node.op_type == old and (optimize or not only_optimized):
                node.op_type = new
        return run(model, feeds, optimize)

    return wrong


def optimizer_adds(monkeypatch, error):
    def wrong(model, feeds, optimize=False):
        result = RUN_ORT(model, feeds, optimize)
        values = result.outputs[0].values
        return Result([Output.of((values + error).astype(values.dtype))], Depth.CPU) if optimize else result

    monkeypatch.setattr(FAST_WITNESS, "run", wrong)


class Other(Backend):
    install = ""

    def __init__(self, name, run):
        self.name, self._run = name, run

    def run(self, model, feeds, optimize=False):
        return self._run(model, feeds)

    probe = script = None


@pytest.fixture(autouse=True)
def others(monkeypatch):
    """The further backends that are installed: none, until a test adds some."""
    installed = []
    monkeypatch.setattr(opinions, "_other_backends", lambda electorate: installed)
    return installed


OLD_OPS = {
    "softmax": (11, SAME + "{ y = Softmax<axis=1>(x) }"),
    "default axis": (9, SAME + "{ y = LogSoftmax(x) }"),
    "batch norm": (11, SAME + "<float[2] a={1,2}> { y = BatchNormalization<momentum=0.9>(x, a, a, a, a) }"),
    "counted loop": (
        11,
        SAME + "<int64 n={3}> { y = Loop(n, , x) <body = b (int64 i, bool c, float[2,2,4] a)"
        " => (bool d, float[2,2,4] o) { d = Identity(c) o = Softmax<axis=0>(a) }> }",
    ),
    "quantized": (
        13,
        SAME + "<float s={0.1}, int8 z={3}> { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }",
    ),
    "upsample": (9, '(float[2,2,4] x) => (float[2,2,8] y) <float[3] s={1,1,2}> { y = Upsample<mode="linear">(x, s) }'),
    "scatter": (9, SAME + "<int64[1,1,1] i={1}, float[1,1,1] u={9}> { y = Scatter(x, i, u) }"),
}


@pytest.mark.parametrize("name", OLD_OPS)
def test_the_reference_is_right_at_old_opsets_and_so_is_its_script(name):
    opset, text = OLD_OPS[name]
    model, script = parse(text, opset), {"np": np}
    assert passes(hear(model))
    exec(REFERENCE.script(model, {"x": X}), script)
    shown = script["run"](model.SerializeToString(), {"x": X})[0]
    np.testing.assert_allclose(shown, RUN_ORT(model, {"x": X}).outputs[0].values, atol=1e-5)


def test_an_old_op_that_cannot_be_converted_is_refused():
    model = parse(SAME + "{ y = Multinomial(x) }")
    with pytest.raises(Refused):
        REFERENCE.run(model, {"x": X})


def test_the_reference_gets_a_short_script_where_that_shows_the_same():
    assert reference_driver.Evaluator.__name__ + "(Ref" not in REFERENCE.script(parse(TWO_OPS), {})


@pytest.mark.parametrize("wrong", [FAST_WITNESS, REFERENCE], ids=lambda backend: backend.name)
def test_one_against_one_is_no_verdict_and_a_third_decides(monkeypatch, others, wrong):
    monkeypatch.setattr(wrong, "run", swapping(wrong.run, "Tanh", "Sin"))
    split = hear(parse(TWO_OPS))
    assert not split.bugs
    assert "Tanh are split" in split.unchecked[0]
    others.append(Other("third", RUN_ORT))
    assert hear(parse(TWO_OPS), wrong.name).bugs
    assert passes(hear(parse(TWO_OPS), "reference" if wrong is FAST_WITNESS else "onnxruntime"))


def test_what_two_backends_say_is_no_bug_even_against_three(monkeypatch, others):
    wrong = swapping(RUN_ORT, "Tanh", "Sin")
    monkeypatch.setattr(FAST_WITNESS, "run", wrong)
    others += [Other("alike", wrong), Other("third", RUN_ORT), Other("fourth", RUN_ORT)]
    judgement = hear(parse(TWO_OPS))
    assert not judgement.bugs
    assert judgement.unchecked


def test_nobody_else_is_asked_where_the_witnesses_agree(others):
    others.append(Other("third", None))
    assert passes(hear(parse(TWO_OPS)))


def test_shape_inference_is_an_opinion(monkeypatch):
    monkeypatch.setattr(FAST_WITNESS, "run", swapping(RUN_ORT, "Transpose", "Identity"))
    model = parse("(float[2,2,4] x) => (float[a,b,c] y) { y = Transpose(x) }")
    assert [bug.symptom for bug in hear(model).bugs] == [Symptom.SHAPE]


def test_an_error_on_a_valid_node_is_a_bug(monkeypatch):
    def fails(model, feeds, optimize=False):
        raise Failed("the kernel broke")

    monkeypatch.setattr(FAST_WITNESS, "run", fails)
    assert [bug.symptom for bug in hear(parse(TWO_OPS)).bugs] == [Symptom.RUNTIME_ERROR]


def test_an_optimizer_is_held_to_its_own_plain_run_whatever_the_reference_says(monkeypatch):
    monkeypatch.setattr(REFERENCE, "run", swapping(RUN_REFERENCE, "Tanh", "Sin"))
    monkeypatch.setattr(FAST_WITNESS, "run", swapping(RUN_ORT, "Tanh", "Sin", only_optimized=True))
    assert [bug.optimized for bug in hear(parse(TWO_OPS)).bugs] == [True]


@pytest.mark.parametrize(("op", "is_a_bug"), [("Tanh", False), ("Exp", True)])
def test_a_split_excuses_another_backend_only_where_it_reaches(monkeypatch, op, is_a_bug):
    monkeypatch.setattr(REFERENCE, "run", swapping(RUN_REFERENCE, "Tanh", "Sin"))
    monkeypatch.setitem(BACKENDS, "named", Other("named", swapping(RUN_ORT, op, "Cos")))
    assert bool(hear(parse(TWO_OPS), "named").bugs) == is_a_bug


def test_comparing_onnx_runtime_with_itself_is_said_and_still_finds_its_optimizer(monkeypatch):
    model = parse(SAME + "{ t = com.microsoft.QuickGelu(x) y = Tanh(t) }")
    assert "only onnxruntime gives the values of QuickGelu" in hear(model).unchecked[0]
    optimizer_adds(monkeypatch, 1e-4)
    assert hear(model).bugs


@pytest.mark.parametrize(("steps", "is_a_bug"), [([1, 0], False), ([2, 0], True), ([0, 1], True)])
def test_a_quantized_result_may_be_one_step_off_at_a_tie_and_no_more(monkeypatch, steps, is_a_bug):
    body = "{ q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    optimizer_adds(monkeypatch, np.array(steps) * 0.25)
    model = parse("(float[2] x) => (float[2] y) <float s={0.25}>" + body, 13)
    assert bool(hear(model, x=np.float32([2.5, 2.4]) * np.float32(0.25)).bugs) == is_a_bug


@pytest.mark.parametrize(("step", "is_a_bug"), [([-1, 0], False), ([0, 1], True)])
def test_a_quantized_softmax_has_wider_ties(monkeypatch, step, is_a_bug):
    body = "{ p = Softmax(x) q = QuantizeLinear(p, s) y = DequantizeLinear(q, s) }"
    model = parse("(float[2] x) => (float[2] y) <float s={0.01}>" + body, 13)
    optimizer_adds(monkeypatch, np.array(step) * 0.01)
    assert bool(hear(model, x=np.log(np.float32([0.9055, 0.0945]))).bugs) == is_a_bug


@pytest.mark.parametrize("softmax", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_a_mask_blurs_nothing(monkeypatch, hidden, softmax):
    bias = "b = Mul(off, low)" if np.isfinite(hidden) else "c = Equal(off, one) b = Where(c, low, off)"
    model = parse(
        "(float[2,2,4] x, float[4] mask, float low) => (float[2,2,4] y) <float one={1}>"
        f"{{ m = Mul(mask, mask) off = Sub(one, m) {bias} s = Add(x, b) y = {softmax}(s) }}"
    )
    feeds = {"x": X, "mask": np.float32([1, 1, 0, 0]), "low": np.array(hidden, np.float32)}
    assert passes(hear(model, **feeds))
    optimizer_adds(monkeypatch, np.array([1e-3, 0, 0, 0]))
    assert hear(model, **feeds).bugs


def test_one_huge_element_blurs_only_what_it_reaches(monkeypatch):
    x = X.copy()
    x[0, 0, 0] = 1e12
    model = parse(SAME + "<int64 axis={2}> { y = CumSum(x, axis) }")
    optimizer_adds(monkeypatch, 1e-3)
    assert hear(model, x=x).bugs


@pytest.mark.parametrize(("error", "is_a_bug"), [(2e-5, False), (1e-2, True)])
def test_without_reruns_a_gross_error_is_still_found(monkeypatch, error, is_a_bug):
    monkeypatch.setattr(onnx_rounding.Reruns, "_runs", [])
    optimizer_adds(monkeypatch, error)
    assert bool(hear(parse(SAME + "{ y = Tanh(x) }")).bugs) == is_a_bug


@pytest.mark.parametrize(("error", "is_a_bug"), [([0, 1], False), ([1, 0], True)])
def test_only_the_average_that_reaches_beyond_the_pads_is_open(monkeypatch, error, is_a_bug):
    pool = "AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>"
    optimizer_adds(monkeypatch, np.array(error))
    assert bool(hear(parse(f"(float[2,2,4] x) => (float[2,2,2] y) {{ y = {pool}(x) }}")).bugs) == is_a_bug


DIES_WHEN_ASKED = """
import os
from oracles.backends.registry import REFERENCE
from oracles.subjects import opinions

class Dying(type(REFERENCE)):
    name = "dying"

    def run(self, model, feeds, optimize=False):
        os.abort()

opinions._other_backends = lambda electorate: [Dying()]
"""


def test_the_death_of_a_backend_that_was_only_asked_is_not_the_users_bug(worker_with, tmp_path):
    (tmp_path / "dies.py").write_text(DIES_WHEN_ASKED)
    model = parse(SAME + "{ y = com.microsoft.QuickGelu(x) }")
    case = Case(OnnxFile("m.onnx", model.SerializeToString(), (("x", from_array(X)),)), "", 17)
    judgement = worker_with(str(tmp_path / "dies.py")).judge(case, ("onnxruntime",))
    assert not judgement.bugs
    assert "dying was asked" in judgement.unchecked[0]
