from dataclasses import replace
from pathlib import Path

import pytest

from corpus.findings import Extent, Instead
from corpus.output.reports import LONGEST_BODY, LONGEST_TITLE, Report
from corpus.store.corpus import Corpus
from oracles.cases import BadInput
from oracles.repro.building import build_repro
from oracles.results.blame import Blame
from oracles.results.failures import CodeLocation, Symptom
from oracles.results.repro import Repro, Start
from tests.support import specimen


def report_on(found, folder):
    with Corpus(folder / "corpus.db", create=True) as corpus:
        finding, _ = corpus.add(found, corpus.begin(1, {}, {"torch": "1.0"}, ()))
        return Report(corpus.finding(finding), found, Repro("print(1)\n", b"model", "graph"), None, {"torch": "1.0"})


@pytest.mark.parametrize(
    ("blame", "repository", "heading"),
    [
        (Blame("exporter"), "pytorch/pytorch", "Describe the bug"),
        (
            Blame("exporter", translators=(CodeLocation("f", "onnxscript/core.py", 1),)),
            "microsoft/onnxscript",
            "To reproduce",
        ),
        (Blame("onnxscript-optimizer"), "microsoft/onnxscript", "To reproduce"),
        (Blame("onnxruntime-optimizer"), "microsoft/onnxruntime", "Execution Provider"),
        (Blame("onnx"), "onnx/onnx", "Reproduction instructions"),
        (Blame("tensorrt"), "NVIDIA/TensorRT", "Steps To Reproduce"),
        (Blame("tensorrt-rtx"), "NVIDIA/TensorRT-RTX", "**Steps to reproduce**"),
    ],
)
def test_a_report_takes_the_form_of_the_blamed_projects_tracker(tmp_path, blame, repository, heading):
    report = report_on(specimen(blame=blame), tmp_path)
    assert report.tracker.repository == repository
    for part in (heading, "```python\nprint(1)\n```", "Found by a fuzzer", "- torch 1.0"):
        assert part in report.body()


@pytest.mark.parametrize(
    ("at_17", "ending"), [(Instead.PASSES, "(dynamo=False, opsets 18-19)"), (Instead.REFUSED, "(dynamo=False)")]
)
def test_a_title_names_its_opsets_if_it_passes_at_another(tmp_path, at_17, ending):
    extent = Extent({17: False, 18: True, 19: True}, {}, {}, {"17": at_17})
    assert replace(report_on(specimen(), tmp_path), extent=extent).title.endswith(ending)


def test_error_text_stays_text_and_shows_no_home(tmp_path):
    message = f"``` <img src=x> [a](b) @someone {Path.home()}/model.py"
    report = report_on(specimen(symptom=Symptom.RUNTIME_ERROR, mismatch=None, message=message), tmp_path)
    text = report.files()["report.md"].decode()
    before, fenced, after = text.split("````")
    assert "<img src=x>" in fenced
    assert not any(markup in before + after for markup in (" <img", "[a]", "@someone"))
    assert f"{Path.home()}/" not in text


def test_a_plugins_backend_goes_to_no_tracker_by_its_first_word(tmp_path):
    assert report_on(specimen(blame=Blame("onnx-mlir"), backend="onnx-mlir"), tmp_path).tracker is None


@pytest.mark.parametrize(("lines", "fits"), [(5000, True), (9000, False)])
def test_a_report_keeps_to_githubs_limits(tmp_path, lines, fits):
    report = report_on(specimen(), tmp_path)
    repro = Repro("print(1)\n" * lines, b"", f"w = {{{'1.5, ' * 50_000}}}\ny = Neg(w)")
    report = replace(report, repro=repro, finding=replace(report.finding, title="long " * 99))
    assert len(report.title) <= LONGEST_TITLE
    assert len(report.body()) <= LONGEST_BODY
    assert "y = Neg(w)" in report.body()
    assert (report.holds_its_script, repro.script in report.body()) == (fits, fits)


def test_a_program_that_is_no_longer_valid_gets_a_reason_and_no_script(worker):
    stored = specimen("bitwise_not")  # of float32
    with pytest.raises(BadInput, match="no longer valid"):
        worker.call(build_repro, stored.case, stored.failure, start=Start.SUBJECT, plugins=(), look_inside=True)
