"""Blame names the first stage of an export that goes wrong, and the function within it, wherever the op stands."""

from dataclasses import replace

import numpy as np
import pytest

from corpus.findings import Specimen
from corpus.output.titles import describe_place
from corpus.owners import stage_of, tracker_of
from fuzzer.workers.process import WorkerProcess, WorkerSettings
from generators.program.program import Program, Ref
from oracles.blame.decide import blame
from oracles.cases import Case, Script, program_case
from oracles.pipeline.client import WorkerClient
from oracles.results.blame import Machinery, NamedCause, Node
from tests.support import V0, V1, X, Y, call, plant, plugin, program

ORT = ("onnxruntime",)
OPSETS = {"torchscript": 17, "dynamo": 18}
NEEDS_DYNAMIC_SIZES = """
import torch


class Block(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x * 2)


model = torch.nn.Sequential(torch.nn.Linear(3, 3), Block(), torch.nn.Linear(3, 3), Block(), torch.nn.Linear(3, 2))
inputs = (torch.randn(4, 3),)
dynamic_axes = {0: [0]}
"""


@pytest.fixture(scope="module")
def planted(worker):
    with WorkerProcess(WorkerSettings(plugins=(plugin("export_stages"),))) as process:
        yield WorkerClient(process)


def examined(worker, case):
    failure = worker.judge(case, ORT, quick=True).bugs[0]
    return Specimen(case, failure, blame(worker, case, failure))


def amid_sound_ops(spelling):
    return program([[1, 2]], call("torch.neg", X), call(spelling, V0), call("torch.mul", V1, X))


def with_a_dynamic_axis(base):
    return Program((replace(base.leaves[0], dynamic_axes=(0,)), *base.leaves[1:]), base.calls, base.outputs)


@pytest.mark.parametrize(
    ("exporter", "spelling", "stage", "name", "op", "is_confirmed"),
    [
        ("torchscript", ".exp", "capture", "", "", False),
        ("torchscript", "torch.tan", "decompose", "_jit_pass_cse", "", True),
        ("torchscript", "torch.sin", "translate", "sin", "aten.sin", True),
        ("torchscript", "torch.atan", "optimize", "_jit_pass_onnx_constant_fold", "", True),
        ("dynamo", ".exp", "capture", "", "", False),
        ("dynamo", "torch.tan", "decompose", "tan", "aten.tan", True),
        ("dynamo", "torch.atan", "decompose", "InsertTypePromotion", "aten.tanh", True),
        ("dynamo", "torch.sin", "translate", "aten_sin", "aten.sin", True),
        ("dynamo", "torch.asinh", "finish", "rename_inputs", "", True),
    ],
)
def test_a_planted_fault_is_found_in_its_stage(planted, exporter, spelling, stage, name, op, is_confirmed):
    specimen = examined(planted, program_case(amid_sound_ops(spelling), exporter, OPSETS[exporter]))
    fault = specimen.blame.fault
    assert (stage_of(specimen), fault.name, fault.op, fault.is_confirmed) == (stage, name, op, is_confirmed)
    assert tracker_of(specimen).repository == "pytorch/pytorch"


def test_replacing_a_later_op_does_not_cover_up_an_earlier_one(planted):
    two_faults = program([[1, 2]], call("torch.sin", X), call("torch.sigmoid", V0))
    fault = examined(planted, program_case(two_faults, "torchscript", 17)).blame.fault
    assert (fault.name, fault.is_confirmed) == ("sin", False)


def test_a_wrong_op_that_does_no_harm_is_passed_over(planted):
    harmless = program([[1, 2]], call("torch.sin", X), call("torch.mul", V0, 0.0), call("torch.sigmoid", V1))
    fault = examined(planted, program_case(harmless, "torchscript", 17)).blame.fault
    assert (fault.name, fault.is_confirmed) == ("sigmoid", True)


def test_a_write_that_is_lost_is_not_laid_on_the_view(worker):
    calls = call("torch.abs", X), call(".view", V0, -1), call(".mul_", V1, 3.0), call("torch.neg", V0)
    blamed = examined(worker, program_case(program([[[1, 2]]], *calls), "torchscript", 17)).blame
    assert (blamed.fault.stage, blamed.fault.op, blamed.translators) == ("decompose", "aten.mul_", ())


def test_an_error_is_laid_on_the_op_that_is_being_translated(worker_with, tmp_path):
    worker = worker_with(plant(tmp_path, "sin", "return [][0]"))
    fault = examined(worker, program_case(amid_sound_ops("torch.sin"), "torchscript", 17)).blame.fault
    assert (fault.stage, fault.name, fault.op) == ("translate", "planted", "aten.sin")


def test_the_op_is_named_before_the_function_that_it_calls(worker):
    filled = program([[1, 2], np.array(0)], call("torch.index_fill", X, 0, Y, 0.25))
    blamed = examined(worker, program_case(filled, "torchscript", 17)).blame
    assert describe_place(blamed) == "index_fill, which calls scatter"
    assert [one.function for one in blamed.functions] == ["index_fill", "scatter"]


def test_a_callee_that_holds_the_whole_formula_answers_for_it(worker):
    distances = program([[[1]], [[2]]], call("torch.cdist", X, Y, p=1.0))
    assert examined(worker, program_case(distances, "torchscript", 17)).blame.fault.name == "pairwise_distance"


def test_a_mistyped_argument_is_not_laid_on_the_op_that_gets_it(worker):
    repeated = program([1], call(".repeat", X, (), op="repeat"))
    assert examined(worker, program_case(repeated, "torchscript", 17)).blame.fault.name == "prim_constant"


def test_the_implicit_casts_answer_only_for_a_dtype_of_their_own_choosing(worker):
    whole = np.ones(1, np.int64)
    with_a_float_of_its_own = program([whole] * 3, call("torch.addcmul", X, Y, Ref("x2")))
    assert examined(worker, program_case(with_a_float_of_its_own, "torchscript", 17)).blame.fault.name == "addcmul"
    scalars = program([np.array(1.0), np.array(2.0)], call("torch.add", X, Y))
    assert examined(worker, program_case(scalars, "torchscript", 17)).blame.site == NamedCause(Machinery.IMPLICIT_CASTS)


def test_a_signature_that_names_another_output_is_torchs(worker):
    specimen = examined(worker, program_case(program([np.ones(1, "float16")], call("torch.sum", X)), "dynamo", 18))
    assert specimen.blame.fault.name == "_prepare_exported_program_for_export"
    assert tracker_of(specimen).repository == "pytorch/pytorch"


def test_a_loss_without_a_batch_axis_is_the_exporters(worker):
    unbatched = program([[1, 2], np.array(0)], call("F.cross_entropy", X, Y))
    assert examined(worker, program_case(unbatched, "torchscript", 17)).blame.project == "exporter"


@pytest.mark.parametrize("exporter", OPSETS)
def test_a_whole_model_gets_the_line_and_the_module_of_its_wrong_op(planted, tmp_path, exporter):
    (tmp_path / "m.py").write_text(NEEDS_DYNAMIC_SIZES)
    fault = examined(planted, Case(Script(str(tmp_path / "m.py")), exporter, OPSETS[exporter])).blame.fault
    assert (fault.op, fault.is_confirmed) == ("aten.relu", True)
    assert (fault.user_line, fault.user_module) == ("m.py:7: return torch.relu(x * 2)", "1 (Block)")


def test_check_shows_that_line(fuzz, tmp_path):
    (tmp_path / "m.py").write_text(NEEDS_DYNAMIC_SIZES)
    (row,) = fuzz("check m.py --exporter torchscript --opset 17 --json --plugin", plugin("export_stages")).json
    assert (row["stage"], row["line"], row["module"]) == ("translate", "m.py:7: return torch.relu(x * 2)", "1 (Block)")


# The model, the runtime, or ONNX itself


def test_an_upsample_that_shrinks_is_the_exporters(worker):
    shrinking = program([[[[1, 2]]]], call("F.interpolate", X, size=1))
    assert examined(worker, program_case(shrinking, "torchscript", 9)).blame.project == "exporter"


def test_a_model_that_no_witness_runs_whole_is_held_to_the_spec_node_by_node(worker):
    scattered = program([1, np.array([0]), [2]], call("torch.scatter_add", X, 0, Y, Ref("x2")))
    assert examined(worker, program_case(scattered, "torchscript", 10)).blame.fault.op == "aten.scatter_add"


def test_the_reference_is_asked_node_by_node_where_it_fails_on_the_whole(worker):
    gathered = program([np.array([2**53 + 1, 1]), np.array([0])], call("torch.gather", X, 0, Y))
    blamed = examined(worker, program_case(gathered, "torchscript", 10)).blame
    assert (blamed.project, blamed.site) == ("onnxruntime", Node("ReduceSum"))


def test_a_runtime_that_stands_in_for_the_wrong_node_does_not_confirm_itself(worker):
    masked = program([[[1, 2], [np.nan, 4]]], call("torch.diagonal", X))  # the reference lacks a node for the indices
    assert examined(worker, program_case(masked, "torchscript", 18)).blame.fault.op == "aten.diagonal"
    pooled = program([[[[1, -np.inf]]]], call("F.max_pool1d", X, 1))  # it lacks the one node that there is
    assert examined(worker, program_case(pooled, "torchscript", 12)).blame.project != "exporter"


@pytest.mark.parametrize(("exporter", "opset"), [("torchscript", 13), ("dynamo", 15)])  # dynamo's bound is a weight
def test_a_function_body_that_is_invalid_is_onnxs(worker, exporter, opset):
    clamped = program([np.ones(1, "bfloat16")], call("torch.clamp_min", X, 0.25))
    specimen = examined(worker, program_case(clamped, exporter, opset))
    assert specimen.blame.site == NamedCause(Machinery.FUNCTION_BODY, "Clip")
    assert tracker_of(specimen).repository == "onnx/onnx"


def test_a_runtime_that_trusts_onnxs_inference_is_not_to_blame(worker):
    tail = call("[]", X, (slice(1, None),), op="getitem")
    calls = call("torch.abs", X), tail, call("torch.abs", V1), call("torch.add", Ref("v2"), V0)
    blamed = examined(worker, program_case(with_a_dynamic_axis(program([[1, 2]], *calls)), "torchscript", 10)).blame
    assert (blamed.project, blamed.site) == ("onnx", NamedCause(Machinery.SHAPE_INFERENCE, "Slice"))


@pytest.mark.parametrize(("shape", "is_dynamic", "verdict"), [((2, 3), True, "gap"), ((0, 3), False, "bug")])
def test_a_warning_that_advises_another_opset_refuses_only_dynamic_sizes(worker, shape, is_dynamic, verdict):
    squeezed = program([np.ones(shape, np.float32)], call("torch.squeeze", X, 0))
    case = program_case(with_a_dynamic_axis(squeezed) if is_dynamic else squeezed, "torchscript", 10)
    assert [failure.verdict for failure in worker.judge(case, ORT).failures] == [verdict]


def test_a_wrong_value_beside_that_warning_is_still_a_bug(worker_with, tmp_path):
    base = program([[[1, 2]]], call("torch.squeeze", X, 0), call("torch.sin", V0))
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cos', x)", opset=10))
    (failure,) = worker.judge(program_case(with_a_dynamic_axis(base), "torchscript", 10), ORT).failures
    assert (failure.verdict, failure.symptom) == ("bug", "value")
