import numpy as np
import onnx.parser
import pytest

from oracles import messages
from oracles.checks import spec
from oracles.checks.preconditions import broken_precondition
from oracles.onnx_graphs import graphs


def flaw(signature, body, opset):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {signature} {{ {body} }}')
    return spec.check_nodes(graphs.infer_afresh(model)) or spec.check_fully(model)


def test_a_type_is_checked_at_the_models_opset():
    signature = "(int32[3] x) => (int32[3] y)"
    message = flaw(signature, "y = Clip(x)", 10).message
    assert message == "Clip-6 does not allow int32 for input input (at opset 10); it allows float16, float32, float64"
    assert flaw(signature, "y = Clip(x)", 12) is None


def test_a_declared_type_is_only_a_claim():
    assert flaw("(int32[3] x) => (float[3] y) <float[3] t>", "t = Abs(x) y = Sin(t)", 17).node == "Sin"


def test_subgraphs_are_checked():
    branches = "then_branch = a () => (int32[3] p) { p = Sin(x) }, else_branch = b () => (int32[3] q) { q = Abs(x) }"
    assert flaw("(bool c, int32[3] x) => (int32[3] y)", f"y = If<{branches}>(c)", 17).node == "Sin"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("AssertionError: len(shifts)=1 != len(dims)=0", "AssertionError: len(shifts)=3 != len(dims)=0"),
        ("Type 'tensor(int64)' of input (x0) of node '/Sin'", "Type 'tensor(bool)' of input (x12) of node '/Sin_1'"),
        ("Input shape:{2,0}, requested shape:{-1,3}", "Input shape:{0}, requested shape:{5}"),
        ("failed to legalize reflection_pad1d", "failed to legalize reflection_pad2d"),
    ],
)
def test_one_wording_has_one_kind(one, other):
    assert messages.normalize(one) == messages.normalize(other) != messages.normalize("failed to legalize avg_pool2d")


@pytest.mark.parametrize(
    ("message", "is_refusal"),
    [
        ("Exporting the operator 'aten::cummax' to ONNX opset version 17 is not supported", True),
        ("NOT_IMPLEMENTED : Could not find an implementation for Relu(14) node", True),
        ("AssertionError: only 4D query, key, and value are supported", True),
        ("IndexError: list index out of range", False),
        ("TypeError: unsupported operand type(s) for +: 'NoneType' and 'int'", False),
        ("TypeError: '<' not supported between instances of 'NoneType' and 'int'", False),
        ("TypeError: 'tuple' object does not support item assignment", False),
        ("ValueError: only one element tensors can be converted to Python scalars", False),
    ],
)
def test_refusals(message, is_refusal):
    assert messages.is_refusal(message) == is_refusal


def test_a_dtype_that_does_not_exist_makes_a_model_invalid():
    assert flaw("(float[2] x) => (float[2] y)", "y = Cast<to = 0>(x)", 17).symptom == "invalid_model"


@pytest.mark.parametrize(
    ("equation", "is_broken"), [("...j->j", True), ("...j->...", False), ("...j", False), ("...ij->j", False)]
)
def test_an_einsum_may_not_drop_an_ellipsis_that_has_axes(equation, is_broken):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) {{y = Einsum<equation = "{equation}">(x)}}'
    )
    assert bool(broken_precondition(model, {"x": np.ones((2, 3))})) == is_broken
