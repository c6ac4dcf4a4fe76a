from dataclasses import replace

import numpy as np
import pytest

from corpus.findings import Extent, Instead
from corpus.numbers import told_apart
from corpus.output.extent_words import describe_extent
from corpus.output.titles import describe_site, title
from oracles.results.blame import Blame, Machinery, NamedCause, Pass
from oracles.results.failures import Mismatch, Symptom
from tests.support import V0, X, Y, call, program, specimen

INTEGERS = np.ones(1, np.int64)


def of(inputs, *calls, **changes):
    found = specimen(**changes)
    return replace(found, case=found.case.with_program(program(inputs, *calls)))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (
            of(
                [INTEGERS],
                call("torch.divide", X, 2, op="div"),
                traits=["integers"],
                symptom=Symptom.DTYPE,
                mismatch=Mismatch(0, "float32", "int64"),
            ),
            "torch.divide(x, 2) on int64 returns int64, where PyTorch returns float32",
        ),
        (
            of([[-1.0]], call("torch.any", X), mismatch=Mismatch(0, "True", "False")),
            "torch.any(x) with x = [-1.0] gives False, where PyTorch gives True",
        ),
        (
            of([[1.0]], call("torch.var", X, keepdim=True), traits=["inf or NaN"]),
            "torch.var(x, keepdim=True) gives 2, where PyTorch gives 1",
        ),
        (
            of(
                [[[1, 2], [3, 4]], [1, 2]],
                call(".T", X, op="t"),
                call("@", V0, Y, op="matmul"),
                blame=Blame("onnxruntime-optimizer", site=Pass("Fusion")),
                optimized=True,
            ),
            "x.T @ y with shapes [2, 2] and [2] gives 2 in onnxruntime's optimizer (Fusion), where PyTorch gives 1",
        ),
        (
            replace(
                specimen(symptom=Symptom.RUNTIME_ERROR, message="bad axis", opset=9), spares_the_default_opset=True
            ),
            "torch.sin(x) at opset 9 is exported to a model that onnxruntime cannot run: bad axis",
        ),
        (
            replace(of([[1, 2]], call("torch.roll", X, 3)), passing_shape=(16,)),
            "torch.roll(x, 3) with x of shape [2] (not [16]) gives 2, where PyTorch gives 1",
        ),
        (of([[1, 2]], call("torch.roll", X, 1)), "torch.roll(x, 1) gives 2, where PyTorch gives 1"),
        (
            of([[1], np.ones(1, bool)], call("[]", X, Y, op="getitem")),
            "x[y] with a bool y gives 2, where PyTorch gives 1",
        ),
        (of([[1]], call("torch.add", X, X)), "torch.add(x, x) with the same x twice gives 2, where PyTorch gives 1"),
        (
            of([[0.5] * 8], call("torch.sin", X)),
            "torch.sin(x) with certain values in x gives 2, where PyTorch gives 1",
        ),
        (
            of([[1], np.zeros(1, bool)], call("torch.mul", X, Y)),
            "torch.mul(x, y) with a bool y and y = [False] gives 2, where PyTorch gives 1",
        ),
        (
            of([np.array(1)], call("torch.linspace", 0, 5, X)),
            "torch.linspace(0, 5, x) with x = 1 gives 2, where PyTorch gives 1",
        ),
        (of([[[1]], [[1]]], call("torch.mm", X, Y)), "torch.mm(x, y) gives 2, where PyTorch gives 1"),
    ],
    ids=[
        "spelling",
        "value",
        "only the result is NaN",
        "pass",
        "owner",
        "shape",
        "any shape",
        "mask",
        "twice",
        "many",
        "false",
        "number",
        "rank",
    ],
)
def test_a_title_names_the_trigger_and_no_more(found, expected):
    assert title(found) == expected


def test_an_assertion_is_told_by_its_own_words():
    message = (
        'RuntimeError: 0 INTERNAL ASSERT FAILED at "/a/b/alias.cpp":623, please report a bug to PyTorch. No such op'
    )
    found = specimen(symptom=Symptom.EXPORT_ERROR, message=message)
    assert title(found).endswith("RuntimeError: internal assertion in alias.cpp: No such op")


def test_a_long_program_is_named_by_its_calls():
    found = of([[1.0]], *[call("torch.sin", X)] * 30)
    assert title(found).startswith("sin then sin then … then sin gives")


@pytest.mark.parametrize(
    ("texts", "shown"),
    [
        (("0.33333334", "0.25"), ("0.333333", "0.25")),
        (("1.00000001", "1.0"), ("1.00000001", "1.0")),
        (("1.0000000000000002", "1.0"), ("1.0000000000000002", "1.0")),
        (("9007199254740993", "9007199254740992"), ("9007199254740993", "9007199254740992")),
        (("1.5", "nan"), ("1.5", "nan")),
    ],
)
def test_numbers_have_enough_digits_to_differ(texts, shown):
    assert told_apart(*texts) == shown


def test_an_extent_tells_the_outcomes_apart_and_claims_nothing_untried():
    opsets = {10: False, 11: True, 12: True, 14: True, 20: False}
    extent = Extent(opsets, {"int32": True, "int8": True, "int64": False}, {"dynamo": False})
    assert "does not fail alike on int64, at opsets 10, 20, with dynamo" in describe_extent(extent)
    instead = {"10": Instead.REFUSED, "20": Instead.FAILS_OTHERWISE, "int64": Instead.PASSES, "dynamo": Instead.PASSES}
    assert describe_extent(replace(extent, instead=instead)) == (
        "fails alike on int32 and int8, at opsets 11-12, 14; fails otherwise at opset 20; is refused at opset 10;"
        " passes on int64, with dynamo"
    )


@pytest.mark.parametrize("machinery", Machinery)
def test_every_shared_part_has_words(machinery):
    assert describe_site(NamedCause(machinery, "Clip"))
