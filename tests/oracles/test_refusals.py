"""A refusal is deliberate, and is someone else's."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from generators.origins import OurError, our_code
from generators.program.program import Leaf
from generators.program.values import from_array
from oracles import messages, refusals
from oracles.blame.decide import blame
from oracles.cases import BadInput, Case, OnnxFile, Script, program_case
from oracles.checks.unrunnable import makers_fault
from oracles.remote import InternalError
from oracles.stages import StepFailed, under_test
from tests.support import X, call, plant, program

ORT = ("onnxruntime",)
SIN = program_case(program([[1, 2]], call("torch.sin", X)), "torchscript", 17)


def run_as(module, source, file="library.py"):
    where = Path(__file__).parents[2] / f"{module.replace('.', '/')}.py"
    exec(compile(source, file, "exec"), {"__name__": module, "__file__": str(where)})


def handling(statement, handler):
    return f"try:\n    {statement}\nexcept Exception as error:\n    {handler}"


def is_deliberate(source, file):
    with pytest.raises(StepFailed) as raised, under_test():
        run_as("library", source, file)
    return refusals.is_deliberate(raised.value, refusing_files=re.compile("translators"))


@pytest.mark.parametrize("file", ["translators.py", "library.py"])
@pytest.mark.parametrize(
    "source",
    [
        "None + 1",
        "None < 1",
        "(1,)[0] = 2",
        "{}['not supported']",
        "None.unsupported",
        "len(unsupported=1)",
        "raise RuntimeError('rank ' + None)",
        handling("None + 1", "raise NotImplementedError('sin is not supported') from error"),
        handling("[][0]", "raise RuntimeError(f'unsupported node: {error}')"),
        handling("[][0]", "raise RuntimeError(f'unsupported node: {error}') from None"),
        "assert False",
        "raise ValueError",
        "assert False, 'All tensors must have the same rank'",
        "raise AssertionError('len(shifts)=1 != len(dims)=0')",
        "raise RuntimeError('false INTERNAL ASSERT FAILED at \"x.cpp\":1, please report a bug. Unsupported kind')",
    ],
)
def test_what_nobody_meant_is_a_bug(source, file):
    assert not is_deliberate(source, file)


@pytest.mark.parametrize(
    "source",
    [
        "raise NotImplementedError",
        "raise TypeError('bfloat16 is not supported')",
        "assert False, 'only 4D query, key, and value are supported'",
        "assert False, 'unique_consecutive not implemented for other type than int32, int64'",
        "assert False, 'torch.histc only works on float'",
        "raise RuntimeError('Unsupported op.\\nIf you think it should work, please report a bug.')",
        handling("[][0]", "raise RuntimeError('Unsupported: operator Unfold, input size not accessible')"),
    ],
)
def test_a_named_limit_is_a_refusal(source):
    assert is_deliberate(source, "library.py")


@pytest.mark.parametrize(
    "source", ["raise RuntimeError('embedding_bag with padding_idx')", "assert False, 'SDPA requires equal heads'"]
)
def test_only_a_translator_refuses_in_any_words(source):
    assert is_deliberate(source, "translators.py")
    assert not is_deliberate(source, "library.py")


@pytest.mark.parametrize(
    ("message", "is_about_sizes"),
    [
        ("Constraints violated (L['x0'].size()[1])! For more information, run with TORCH_LOGS", True),
        ("Cannot call numel() on tensor with symbolic sizes/strides", True),
        ("SymIntArrayRef expected to contain only concrete integers", True),
        ("The size of tensor a (s4) must match the size of tensor b (s4 - 1) at non-singleton dimension 0", True),
        ("unhashable type: non-nested SymInt", True),
        ("Cannot find a compatible OpOverload for aten.clamp with the provided arguments.\nSymInt dim", False),
        ("The tensor has a non-zero number of elements, but its data is not allocated yet.", False),
    ],
)
def test_errors_about_sizes(message, is_about_sizes):
    assert messages.is_about_symbolic_sizes(message) == is_about_sizes


CAPTURE_FAULTS = """
import torch

def failing(name, fault):
    real = getattr(torch, name)
    setattr(torch, name, lambda x: fault() if torch.compiler.is_exporting() else real(x))

def raising(message):
    raise RuntimeError(message)

failing("sin", lambda: None + 1)
failing("cos", lambda: raising("the table is in disorder"))
failing("tan", lambda: raising("Cannot call numel() on tensor with symbolic sizes/strides"))
"""


def test_with_dynamic_axes_only_an_error_about_sizes_is_a_refusal(worker_with, tmp_path):
    (tmp_path / "faults.py").write_text(CAPTURE_FAULTS)
    worker = worker_with(str(tmp_path / "faults.py"))
    leaf = Leaf("x0", from_array(np.ones(3, np.float32)), "input", (0,), (from_array(np.ones(5, np.float32)),))
    programs = [replace(program([[1]], call(f"torch.{op}", X)), leaves=(leaf,)) for op in ("sin", "cos", "tan")]
    cases = [program_case(subject, "dynamo", 18) for subject in programs]
    quick = [worker.judge(case, ORT, quick=True).failures[0].identity for case in cases]
    assert quick == [worker.judge(case, ORT).failures[0].identity for case in cases]
    assert [identity[0] for identity in quick] == ["bug", "bug", "gap"]


# What ONNX Runtime refuses

DILATION = "Conv: Dilation not supported for AutoPadType::SAME_UPPER or AutoPadType::SAME_LOWER."
SAME_CONV = 'Conv<auto_pad = "SAME_UPPER", dilations = [2]>(x, x)'
SUBJECTS = {"program": SIN, "script": Case(Script("model.py"), "torchscript", 17)}
SUBJECTS["file"] = Case(OnnxFile("model.onnx", b"", ()), "", 17)


def one_node(node, opset=17, shape="1, 1, 3"):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "acme": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(f"{header} g (float[{shape}] x) => (float[{shape}] y) {{ y = {node} }}")


def unknown(name):
    return f"Fatal error: {name}(-1) is not a registered function/op"


@pytest.mark.parametrize(
    ("node", "opset", "refusal", "at_fault"),
    [
        (SAME_CONV, 17, DILATION, "program script"),
        (SAME_CONV, 17, "Could not find an implementation for Conv(11) node with name '/Conv'", ""),
        ("Conv<dilations = [2]>(x, x)", 17, DILATION, ""),
        ("ConstantFill(x)", 8, unknown("ai.onnx:ConstantFill"), "program script"),
        ("ConstantFill(x)", 13, unknown("ai.onnx:ConstantFill"), "program script file"),
        ("acme.Sin(x)", 17, unknown("acme:Sin"), "program"),
        ("com.microsoft.Newer(x)", 17, unknown("com.microsoft:Newer"), ""),
        ("Sin(x)", 17, unknown("ai.onnx:Sin"), ""),
        ("LSTM(x, x, x)", 17, "LSTM: LSTM operator does not support double yet", ""),
        ("GlobalMaxPool(x)", 17, "GlobalMaxPool: Unsupported pooling size.", ""),
        ("Concat<axis = 5>(x)", 17, "Concat: unsupported axis", "program script file"),
    ],
)
def test_who_answers_for_a_refusal(node, opset, refusal, at_fault):
    model, values = one_node(node, opset), {"x": np.ones((1, 1, 3), np.float32)}
    guilty = [name for name, case in SUBJECTS.items() if makers_fault(case, model, refusal, lambda: values)]
    assert guilty == at_fault.split()


def test_a_needless_attribute_is_laid_at_the_exporter(worker_with, tmp_path):
    body = """
    weight = g.op("Constant", value_t=torch.ones(1, 1, 2))
    return g.op("Conv", x, weight, auto_pad_s="SAME_UPPER", dilations_i=[2])
    """
    worker = worker_with(plant(tmp_path, "sin", body))
    case = program_case(program([[[[1, 2, 3]]]], call("torch.sin", X)), "torchscript", 17)
    (failure,) = worker.judge(case, ORT).bugs
    blamed = blame(worker, case, failure)
    assert (blamed.project, blamed.translators[0].function) == ("exporter", "planted")
    assert "explicit pads" in blamed.evidence[0]


@pytest.mark.parametrize(("node", "verdict"), [(SAME_CONV, "gap"), ("ConstantFill(x)", "bug")])
def test_a_file_is_at_fault_only_if_it_breaks_the_spec(worker, node, verdict):
    feeds = (("x", from_array(np.ones((1, 1, 3), np.float32))),)
    case = Case(OnnxFile("model.onnx", one_node(node).SerializeToString(), feeds), "", 17)
    (failure,) = worker.judge(case, ORT).failures
    assert failure.verdict == verdict
    if verdict == "bug":
        assert "The file itself breaks the specification." in blame(worker, case, failure).evidence


# Our own exceptions


@pytest.mark.parametrize("source", ["None + 1", "raise NotImplementedError('not supported')", "assert False"])
def test_our_error_is_ours_however_a_library_wraps_it(source):
    def library():
        try:
            run_as("oracles.patch", source)
        except Exception as error:
            raise RuntimeError("unsupported") from error

    with pytest.raises(OurError), under_test():
        library()


def test_a_hook_answers_for_what_it_calls():
    with pytest.raises(OurError), under_test(), our_code():
        run_as("library", "{}[0]")


def sabotage(folder, module, function):
    """A plugin that breaks a function of ours. The broken one still belongs to its module."""
    path = folder / "sabotage.py"
    path.write_text(f"import {module} as ours\nexec('{function} = lambda *args, **kwargs: None + 1', vars(ours))\n")
    return str(path)


def test_an_error_in_our_dispatch_mode_is_neither_pytorchs_nor_the_users(worker_with, tmp_path):
    worker = worker_with(sabotage(tmp_path, "generators.eager.undefined", "aten_name"))
    (tmp_path / "model.py").write_text("import torch\nmodel = torch.sin\ninputs = (torch.ones(2),)\n")
    for case in (SIN, Case(Script(str(tmp_path / "model.py")), "torchscript", 17)):
        with pytest.raises(InternalError, match="unsupported operand"):
            worker.judge(case, ORT)


def test_an_error_in_our_hooks_is_not_the_exporters(worker_with, tmp_path):
    broken = sabotage(tmp_path, "oracles.exporters.torchscript_watch", "location_of")
    worker = worker_with(plant(tmp_path, "sin", "return g.op('Cos', x)"), broken)
    with pytest.raises(InternalError, match="unsupported operand"):
        blame(worker, SIN, *worker.judge(SIN, ORT).failures)


def test_a_users_error_is_still_theirs(worker, tmp_path):
    (tmp_path / "model.py").write_text("import torch\nmodel = lambda x: x @ x[:1]\ninputs = (torch.ones(2),)\n")
    with pytest.raises(BadInput, match="the model raises RuntimeError"):
        worker.judge(Case(Script(str(tmp_path / "model.py")), "torchscript", 17), ORT)


@pytest.mark.parametrize("args", [(X,), (X, 1.0)])
def test_a_precondition_says_no_to_what_a_shrinker_tries(worker, args):
    assert worker.judge(program_case(program([[1, 2]], call("F.kl_div", *args)), "torchscript", 17), ORT).rejected


def test_a_message_goes_on_past_its_colon_and_its_kind_does_not():
    def diagnosed(reason):
        with pytest.raises(StepFailed) as failed, under_test():
            run_as("library", f"raise RuntimeError('Guards failed:\\n\\n  - {reason}\\nSee the log.')")
        return refusals.diagnose_transform(failed.value)

    one, other = diagnosed("the batch is fixed"), diagnosed("the length is odd")
    assert (one.message, one.kind) == ("RuntimeError: Guards failed: - the batch is fixed", other.kind)
