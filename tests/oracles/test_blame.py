"""Blame, on planted faults and on cases that were once laid at the wrong door."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from generators.program.program import Program
from oracles.backends.onnxruntime import tidy_message
from oracles.blame.decide import blame
from oracles.cases import program_case
from oracles.checks.preconditions import broken_precondition
from oracles.results.blame import Function, Machinery, NamedCause, Pass
from tests.support import V0, X, Y, call, plant, plugin, program

ORT = ("onnxruntime",)


def blamed(worker, subject, opset):
    case = program_case(subject, "torchscript", opset)
    return blame(worker, case, worker.judge(case, ORT).bugs[0])


def test_the_pass_of_onnx_runtime_that_does_it_is_named(worker_with):
    scaled = program([[[1, 2], [3, 4]]], call("torch.mul", X, 3.0), call("torch.matmul", V0, X))
    found = blamed(worker_with(plugin("fused_matmul")), scaled, 17)
    assert (found.project, found.site) == ("onnxruntime-optimizer", Pass("MatMulScaleFusion"))


def test_a_runtime_is_right_to_refuse_what_only_the_reference_lets_pass(worker_with, tmp_path):
    two_updates_for_one_index = "return g.op('ScatterElements', x, g.op('Constant', value_t=torch.tensor([0])), x)"
    worker = worker_with(plant(tmp_path, "abs", two_updates_for_one_index))
    found = blamed(worker, program([[1, 2]], call("torch.abs", X)), 17)
    assert found.project == "exporter"
    assert "the spec rules out" in found.evidence[0]


def test_a_crash_names_the_node_that_was_being_made(worker_with):
    subject = program([[1, 2]], call("torch.abs", X), call("torch.sin", V0))
    assert blamed(worker_with(plugin("node_creation")), subject, 18).site == NamedCause(Machinery.NODE_CREATION, "Sin")


@pytest.mark.parametrize(
    ("node", "shapes", "is_broken"),
    [
        ("Softmax<axis = -1>(a)", [()], True),
        ("Softmax<axis = -1>(a)", [(2,)], False),
        ("Flatten<axis = 1>(a)", [(2,)], False),
        ("ScatterElements(a, b, c)", [(2,), (1,), (2,)], True),
        ("ScatterElements(a, b, c)", [(2,), (1,), (1,)], False),
        ("ScatterND(a, b, c)", [(2, 3), (1, 1), (1, 3)], False),
        ("ScatterND(a, b, c)", [(2, 3), (1, 1), (3,)], True),
        ("Clip(a, b)", [(2,), (2,)], True),
        ("PRelu(a, b)", [(2,), (1, 2)], True),
        ("PRelu(a, b)", [(3, 2), (2,)], False),
    ],
)
def test_preconditions(node, shapes, is_broken):
    model = onnx.parser.parse_model(f'<opset_import: ["": 17]> g () => (y) {{ y = {node} }}')
    values = dict(zip("abc", map(np.zeros, shapes), strict=False))
    assert bool(broken_precondition(model, values)) == is_broken


def test_dynamos_own_conversion_is_judged_at_the_opset_that_comes_out(worker_with):
    worker = worker_with(plugin("converters"))

    def judged(op):
        return worker.judge(program_case(program([[1, 2]], call(op, X)), "dynamo", 13), ORT).failures

    assert judged("torch.sin") == ()
    (refusal,) = judged("torch.sigmoid")
    assert (refusal.verdict, "leaves it at opset 18" in refusal.message) == ("gap", True)


def test_broadcasting_before_its_opset_is_the_exporters_fault(worker_with, tmp_path):
    worker = worker_with(plant(tmp_path, "add", "return g.op('Sum', x, args[0])", opset=7))
    found = blamed(worker, program([[1, 2], [3]], call("torch.add", X, Y)), 7)
    assert found.project == "exporter"
    assert "Sum is given inputs of shapes [[2], [1]]" in found.evidence[0]


def test_ops_that_one_private_function_translates_name_it(worker_with):
    worker = worker_with(plugin("shared_helpers"))
    for op in ("torch.sin", "torch.cos"):
        found = blamed(worker, program([[1, 2]], call(op, X)), 17)
        assert [source.function for source in found.translators] == ["_series"]


def test_a_cast_that_no_translation_asked_for_is_not_laid_on_one(worker_with, tmp_path):
    with_a_right_cast = plant(tmp_path, "sin", "return g.op('Sin', g.op('Cast', x, to_i=1))")
    worker = worker_with(with_a_right_cast, plugin("implicit_cast"))
    assert blamed(worker, program([[1, 2]], call("torch.sin", X)), 17).site == NamedCause(Machinery.IMPLICIT_CASTS)


@pytest.mark.parametrize(
    "subject",
    [
        program([[-0.0]], call("torch.pow", X, -0.5)),
        program([np.array([np.inf, 2])], call("torch.log_softmax", X, 0)),
        program([[[[1]]], [[[1]]]], call("F.conv_transpose1d", X, Y, dilation=2, output_padding=1)),
        program([np.zeros(0, np.int64), np.array([0])], call("torch.remainder", X, Y)),
    ],
)
def test_what_nobody_promises_is_no_bug(worker, subject):
    assert not worker.judge(program_case(subject, "torchscript", 17), ORT).bugs


def test_a_program_that_holds_at_one_size_only_is_refused_with_dynamic_axes(worker):
    base = program([[1, 2]], call("[]", X, (slice(1, None),), op="getitem"), call("torch.add", X, V0))
    subject = Program((replace(base.leaves[0], dynamic_axes=(0,)),), base.calls, base.outputs)
    assert [failure.verdict for failure in worker.judge(program_case(subject, "dynamo", 18), ORT).failures] == ["gap"]


def test_a_runtimes_message_loses_its_source_location_and_no_more():
    plain = "Shapes differ. Check dim_value (above 0) and dim_param."
    assert tidy_message(f"frame.cc:6 Allocate {plain}") == plain
    assert tidy_message(f"/src/frame.cc:6 void ort::Allocate(int) const {plain}") == plain
    code = "[ONNXRuntimeError] : 1 : FAIL : "
    assert tidy_message(f"{code}/src/kernel.cc:8 void ort::Output(int) {code}{plain}") == plain


def test_ops_that_one_helper_puts_through_floats_name_it(worker_with):
    worker = worker_with(plugin("shared_helpers"))
    for op in ("torch.neg", "torch.abs"):
        assert blamed(worker, program([np.array([2**24 + 1])], call(op, X)), 17).site == Function("_through_floats")


def test_what_the_converter_turns_down_is_a_gap(worker_with):
    worker = worker_with(plugin("converters"))

    def judged(op):
        return worker.judge(program_case(program([[1, 2]], call(op, X)), "torchscript", 6), ORT).failures

    assert judged("torch.tanh") == ()
    assert [(one.verdict, "Sigmoid stays as it is" in one.message) for one in judged("torch.sigmoid")] == [
        ("gap", True)
    ]
    assert [one.verdict for one in judged("torch.exp")] == ["bug"]
    assert [one.verdict for one in judged("torch.asin")] == ["gap"]  # the real refusal: opset 6 has no Asin


def test_a_runtime_is_right_to_refuse_a_division_by_zero_that_the_model_has_brought_in(worker_with, tmp_path):
    by_zero = "return g.op('Div', x, g.op('Constant', value_t=torch.tensor(0)))"
    worker, zeros = worker_with(plant(tmp_path, "neg", by_zero)), np.zeros(1, np.int64)
    assert blamed(worker, program([zeros], call("torch.neg", X)), 17).project == "exporter"
