import re
from dataclasses import replace

import numpy as np
import pytest

from corpus.findings import Impact, Instead
from corpus.impact import hides_the_harm, rate
from corpus.output.reports import Report
from corpus.output.titles import title
from corpus.store.codec import specimen_from_json, specimen_to_json
from corpus.store.corpus import Corpus
from fuzzer.recheck.extent import measure_extent
from fuzzer.recheck.report_building import repro_of
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import triage
from oracles.cases import program_case
from tests.support import X, call, plant, program


def triaged(worker, toolchain, subject, opset=17):
    case = program_case(subject, "torchscript", opset)
    judgement = worker.judge(case, ("onnxruntime",))
    failing = FailingCase(case, judgement.bugs[0], judgement.traits_of(judgement.bugs[0]))
    return triage(worker, failing, KnownTriggers(), toolchain).specimen


def test_a_dropped_constant_is_shown_to_make_nan_in_float32(worker_with, toolchain, tmp_path):
    worker = worker_with(plant(tmp_path, "add", "return g.op('Identity', x)"))
    found = triaged(worker, toolchain, program([np.ones(1, np.float64)], call("torch.add", X, 1e-8)))
    assert (found.dtypes, hides_the_harm(found)) == (("float64",), True)
    assert (found.ordinary.dtypes, found.ordinary.failure.mismatch.actual) == (("float32",), "nan")
    assert rate(found).impact == Impact.HIGH
    with Corpus(tmp_path / "corpus.db", create=True) as corpus:
        finding, _ = corpus.add(found, corpus.begin(1, {}, {}, ()))
        finding, stored = corpus.finding(finding), corpus.specimen(finding)
    assert stored.ordinary.case == found.ordinary.case
    assert re.match(r"x / torch.add\(x, 1e-08\) with zeros in x.* gives nan", finding.title)
    minimal, ordinary = (repro_of(worker, one, (), False) for one in (stored, stored.ordinary))
    body = Report(finding, stored, minimal, None, {}, ordinary_script=ordinary.script).body()
    assert body.index(minimal.script.strip()) < body.index("hides the harm") < body.index(ordinary.script.strip())


def test_another_bug_of_the_same_op_does_not_lift_a_corner(worker_with, toolchain, tmp_path):
    body = """
        if x.type().scalarType() == 'Double':
            return g.op('Cast', g.op('Sin', g.op('Cast', x, to_i=1)), to_i=11)
        return g.op('Sin', g.op('Abs', x))
    """
    worker = worker_with(plant(tmp_path, "sin", body))
    found = triaged(worker, toolchain, program([np.ones(1, np.float64)], call("torch.sin", X)))
    assert (found.dtypes, hides_the_harm(found), rate(found).impact) == (("float64",), False, Impact.LOW)


def test_a_bug_that_is_found_at_an_old_opset_is_rated_at_the_default_one(worker_with, toolchain, tmp_path):
    plugins = [plant(tmp_path, "sin", "return g.op('Cos', x)", f"at{opset}.py", opset) for opset in (9, 20)]
    found = triaged(worker_with(*plugins), toolchain, program([[1.0]], call("torch.sin", X)), opset=9)
    assert (found.case.opset, found.ordinary.case.opset, found.spares_the_default_opset) == (9, 20, False)
    assert found.ordinary.case.program.leaves[0].value.size > 1
    assert rate(found).impact == Impact.HIGH


def test_a_bug_of_an_old_opset_stays_there_and_its_extent_says_what_happens_elsewhere(worker_with, toolchain, tmp_path):
    body = """
        if g.opset == 11: raise torch.onnx.errors.OnnxExporterError('Unsupported: sin at opset 11')
        return g.op({10: 'Cos', 12: 'Not'}.get(g.opset, 'Sin'), x)
    """
    worker = worker_with(plant(tmp_path, "sin", body, opset=10))
    found = triaged(worker, toolchain, program([[1.0]], call("torch.sin", X)), opset=10)
    assert " at opset 10 " in title(found)
    assert rate(found).impact == Impact.LOW
    only_torchscript = [one for one in toolchain.inventory.exporters if one.name == "torchscript"]
    extent = measure_extent(worker, found, replace(toolchain.inventory, exporters=only_torchscript))
    elsewhere = [extent.instead.get(str(opset)) for opset in (10, 11, 12, 13)]
    assert elsewhere == [None, Instead.REFUSED, Instead.FAILS_OTHERWISE, Instead.PASSES]


@pytest.mark.parametrize(
    ("is_wrong", "passing_shape"),
    [("len(sizes) == 1", (1, 1)), ("sizes[-1] < 4", (8,)), ("True", None)],
    ids=["without a batch", "when small", "always"],
)
def test_a_shape_is_named_only_if_another_passes(worker_with, toolchain, tmp_path, is_wrong, passing_shape):
    body = f"sizes = x.type().sizes()\nreturn g.op('Cos' if {is_wrong} else 'Sin', x)"
    found = triaged(worker_with(plant(tmp_path, "sin", body)), toolchain, program([[1]], call("torch.sin", X)))
    assert found.passing_shape == passing_shape
    assert ("shape" in title(found)) == bool(passing_shape)
    assert specimen_from_json(specimen_to_json(found, blobs := {}, tmp_path), blobs).passing_shape == passing_shape
