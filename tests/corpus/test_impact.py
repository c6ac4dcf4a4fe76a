from dataclasses import replace

import numpy as np
import pytest

from corpus.findings import Impact
from corpus.impact import rate
from corpus.store.corpus import Corpus
from fuzzer.cli.run_output import _show_the_worst
from generators.program.dtypes import DTYPES, FLOATS
from generators.program.elements import elements
from generators.program.values import make, to_array
from oracles.results.blame import Blame
from oracles.results.failures import Flaw, Mismatch, Symptom
from tests.support import X, call, program, specimen

LOUD = {"symptom": Symptom.EXPORT_ERROR, "mismatch": None, "backend": ""}


def in_dynamo(found):
    return replace(found, case=replace(found.case, exporter="dynamo", opset=20))


def not_allowed(dtype):
    message = f"Sin-7 does not allow {dtype} for input X"
    return specimen(symptom=Symptom.INVALID_MODEL, kind=Flaw.TYPE_NOT_ALLOWED, mismatch=None, message=message)


def on(values, op="sin"):
    found = in_dynamo(specimen(op))
    return replace(found, case=found.case.with_program(program([values], call(f"torch.{op}", X))))


@pytest.mark.parametrize(
    ("graver", "milder"),
    [
        (specimen(), specimen(**LOUD)),
        (specimen(), specimen(mismatch=Mismatch(0, "1.0001", "1.0"))),
        (in_dynamo(specimen()), specimen()),
        (specimen(blame=Blame("onnxruntime")), specimen()),
        (specimen("sin"), specimen("asinh")),
        (specimen("sin"), specimen("sin", "int64", traits=["integers"])),
        (specimen("asinh"), specimen("asinh", "complex64", traits=["complex numbers"])),
        (not_allowed("int32"), not_allowed("float32")),
        (specimen(), replace(specimen(), spares_the_default_opset=True)),
        (specimen(), specimen(blame=Blame("undetermined"))),
        (on([1.0]), on([-100.0])),
        (specimen(), replace(specimen(), passing_shape=(8,))),
        (specimen(traits=["dim="]), specimen(traits=["threshold="])),
    ],
    ids=[
        "silent",
        "large",
        "default exporter",
        "a backend's",
        "used op",
        "used dtype",
        "floats",
        "a dtype of the exporter's own",
        "default opset",
        "owned",
        "plain",
        "any shape",
        "no option",
    ],
)
def test_what_beats_what(graver, milder):
    assert rate(graver).points > rate(milder).points


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (on(np.float32(1)), "it needs a 0-d tensor"),
        (on([np.nan]), "it needs inf or NaN"),
        (on([1e20]), "it needs values in the millions or beyond"),
        (on([1e-20]), "it needs values below a billionth"),
        (on([-0.0]), "it needs a negative zero"),
        (on(np.ones(1, np.float64)), "it needs float64"),
        (in_dynamo(specimen(size=0, traits=["an empty tensor"])), "it needs an empty tensor"),
        (in_dynamo(specimen(kind=Flaw.TYPE_NOT_ALLOWED, **LOUD)), "it needs a dtype that the ONNX node does not allow"),
        (specimen(opset=10), "it has been seen only below opset 11"),
    ],
)
def test_a_corner_is_never_of_high_impact(found, reason):
    assert rate(on([1.0])).impact == Impact.HIGH
    assert rate(found).impact != Impact.HIGH
    assert reason in [one.words for one in rate(found).reasons]


def test_a_nan_that_the_bug_makes_is_no_corner():
    found = in_dynamo(specimen(traits=["inf or NaN"], mismatch=Mismatch(0, "1.0", "nan")))
    assert rate(found).impact == Impact.HIGH


def test_a_later_opset_or_an_ordinary_case_lifts_a_finding():
    old = specimen(opset=9)
    assert rate(old, opsets=[9, 17]) == rate(replace(old, ordinary=specimen())) == rate(specimen())


def test_the_list_leads_with_the_highest_impact_and_keeps_every_finding(fuzz, tmp_path):
    with Corpus(tmp_path / "corpus.db", create=True) as corpus:
        origin = corpus.begin(1, {}, {}, ())
        for found in (specimen("acos", opset=9), specimen("asinh"), in_dynamo(specimen("sin", **LOUD))):
            corpus.add(found, origin)
    rows = fuzz("list --json --corpus corpus.db").json
    assert [(*row["ops"], row["impact"]) for row in rows] == [("sin", "high"), ("asinh", "medium"), ("acos", "low")]
    assert "none of 29 real architectures uses asinh" in rows[1]["impact_reasons"]


def test_the_end_of_a_run_names_the_high_causes_and_counts_the_rest(tmp_path):
    with Corpus(tmp_path / "corpus.db", create=True) as corpus:
        origin = corpus.begin(1, {}, {}, ())
        high, *_ = [
            corpus.add(found, origin)[0] for found in (specimen(), specimen("asinh"), specimen("acos", opset=9))
        ]
        lines = []
        _show_the_worst(corpus.findings(), lambda *parts: lines.append(str(parts)))
    assert "3 causes, by impact: 1 high, 1 medium, 1 low." in lines[0]
    assert [high in line for line in lines[1:]] == [True]


@pytest.mark.parametrize("dtype", DTYPES)
def test_elements_are_read_without_numpy_as_with_it(dtype):
    tensor = make(dtype, (2, 3), "extreme", 0)
    assert list(elements(tensor)) == to_array(tensor).astype(float if dtype in FLOATS else int).ravel().tolist()
