from dataclasses import replace

import pytest

from corpus.identity import short_id, signature
from corpus.output.titles import group_title
from oracles.results.blame import EXPORT_OPTIMIZER, Blame, Function, Node, Pass
from oracles.results.failures import Flaw, Symptom, Wording
from tests.support import specimen


def invalid(op, kind, node, site, **more):
    blame = Blame("exporter", site=Function(site))
    return specimen(op, symptom=Symptom.INVALID_MODEL, kind=kind, node=node, backend="", blame=blame, **more)


def test_an_id_is_the_same_on_every_machine():
    assert short_id(signature(specimen())) == "6918fb114c"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (specimen(), specimen(opset=9, size=4, traits=["negative values", "rank 2+"], message="other numbers")),
        (specimen(dtype="int32", traits=["integers"]), specimen(dtype="int8", traits=["integers"])),
        (specimen(symptom=Symptom.SHAPE), specimen(symptom=Symptom.SHAPE, kind=Flaw.DECLARED, backend="")),
        (invalid("log1p", Flaw.TYPE_NOT_ALLOWED, "Log", "log1p"), invalid("log1p", Flaw.TYPES_DIFFER, "Add", "log1p")),
        (invalid("log", Flaw.TYPE_NOT_ALLOWED, "Log", "log"), invalid("log10", Flaw.TYPE_NOT_ALLOWED, "Log", "log")),
        (
            invalid("a", Wording("needs N dimensions"), "AveragePool", "pool"),
            invalid("b", Wording("wrong size"), "AveragePool", "pool"),
        ),
        [invalid(op, Wording("no such axis"), f"Reduce{op}", op, traits=["a 0-d tensor"]) for op in ("max", "sum")],
        [specimen(kind=Flaw.FLOAT32_PRECISION, traits=[keyword]) for keyword in ("p=", "ord=")],
        [invalid(op, Flaw.NODE_TOO_NEW, "ConstantOfShape", op) for op in ("ones_like", "zeros_like")],
        [
            specimen(op, symptom=Symptom.RUNTIME_ERROR, kind=Wording("lost"), blame=Blame("onnxruntime"))
            for op in ("add", "mm")
        ],
        [
            specimen(kind=kind, blame=Blame(EXPORT_OPTIMIZER, site=Pass("a rule")))
            for kind in (Flaw.PLAIN, Flaw.FLOAT32_PRECISION)
        ],
    ],
)
def test_one_cause_has_one_signature(one, other):
    assert signature(one) == signature(other)


@pytest.mark.parametrize(
    "other",
    [
        specimen("cos"),
        specimen(traits=["an empty tensor"]),
        specimen(traits=["mode='reflect'"]),
        specimen(symptom=Symptom.SHAPE),
        specimen(blame=Blame("onnxruntime")),
        replace(specimen(), case=replace(specimen().case, exporter="dynamo")),
    ],
)
def test_another_cause_has_another_signature(other):
    assert signature(specimen()) != signature(other)


def test_a_backends_bug_is_one_whatever_led_to_its_node():
    one, other = (specimen(op, blame=Blame("onnxruntime", site=Node("Mod"))) for op in ("fmod", "remainder"))
    assert signature(one) == signature(replace(other, case=replace(other.case, exporter="dynamo")))


def test_ops_that_miss_the_same_cast_share_a_pattern():
    sin, cos = (invalid(op, Flaw.TYPE_NOT_ALLOWED, op.title(), op, traits=["integers"]) for op in ("sin", "cos"))
    assert group_title(sin) == group_title(cos) != group_title(specimen())
