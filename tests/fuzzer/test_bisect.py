import io
import itertools
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from corpus import packages
from corpus.findings import Bisection
from corpus.packages import Package
from fuzzer.bisection.bisecting import Job, mark_of
from fuzzer.bisection.narrowing import Mark, Narrowing
from fuzzer.recheck import other_python
from fuzzer.recheck.other_python import OtherPython, ScriptRun
from fuzzer.recheck.replay import ReplayResult
from oracles.repro.endings import ending_for
from oracles.results.failures import Failure, Symptom, Verdict, Wording
from tests.support import plant

SIN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --cases 2 --seed 1 --workers 1"
FIXED, FAILING = ReplayResult.FIXED, ReplayResult.STILL_FAILING
MARKS = {"g": Mark.GOOD, "b": Mark.BAD, "-": Mark.SKIPPED}


def narrowed(history):
    narrowing, tried = Narrowing([str(index) for index in range(len(history))]), []
    while (release := narrowing.next_release()) is not None:
        tried.append(release)
        narrowing.mark(release, MARKS[history[int(release)]])
    assert len(tried) == len(set(tried))
    return narrowing.answer("toy"), tried


@pytest.mark.parametrize(
    ("history", "last_good", "first_bad", "skipped"),
    [
        ("b", None, "0", ()),
        ("bbbb", None, "0", ()),
        ("------bb", None, "6", ()),
        ("gbbbbbbb", "0", "1", ()),
        ("gg--bb", "1", "4", ("2", "3")),
        ("bbbbggb", "5", "6", ()),
        ("gb-b-bb", "0", "1", ()),
    ],
)
def test_the_answer(history, last_good, first_bad, skipped):
    assert narrowed(history)[0] == Bisection("toy", last_good, first_bad, skipped)


def test_every_answer_holds_whatever_the_history():
    for earlier in itertools.product("gb-", repeat=6):
        history = "".join(earlier) + "b"
        answer, _ = narrowed(history)
        assert history[int(answer.first_bad)] == "b"
        if answer.last_good:
            assert history[int(answer.last_good) : int(answer.first_bad)] == "g" + "-" * len(answer.skipped)


def test_few_releases_are_tried():
    assert max(len(narrowed("g" * goods + "b" * (40 - goods))[1]) for goods in range(40)) <= 11
    assert len(narrowed("-" * 30 + "b" * 5)[1]) <= 8


def write_wheel(folder, version, source):
    with zipfile.ZipFile(folder / f"toy-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy/__init__.py", source)
        wheel.writestr(f"toy-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: toy\nVersion: {version}\n")
        wheel.writestr(
            f"toy-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"toy-{version}.dist-info/RECORD", "")


@pytest.fixture
def toy(fuzz, tmp_path, monkeypatch):
    """A large package whose release 3 has brought a bug, and whose release 2 does not load. Returns the command."""
    (index := tmp_path / "index").mkdir()
    for version, source in enumerate(
        ["NODE = 'Sin'", "raise ImportError('too old')", "NODE = 'Cos'", "NODE = 'Cos'"], 1
    ):
        write_wheel(index, f"{version}.0", source)
    with zipfile.ZipFile(index / "toy-4.0-py3-none-any.whl") as wheel:
        wheel.extractall(tmp_path / "installed")
    monkeypatch.syspath_prepend(tmp_path / "installed")
    settings = {"PYTHONPATH": tmp_path / "installed", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": index, "FUZZ_CACHE": "cache"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    package = Package("toy", "toy", is_of_the_export=True, heft="a lot")
    monkeypatch.setattr(packages, "PACKAGES", (*packages.PACKAGES, package))
    monkeypatch.setitem(other_python.MODULES, "toy", "toy")
    plugin = plant(tmp_path, "sin", "import toy\nreturn g.op(toy.NODE, x)")
    (finding,) = fuzz(f"{SIN} --json --plugin", plugin).json["new_ids"]
    return f"bisect {finding} --package toy --json --plugin {plugin}"


def test_a_regression_is_found_stored_merged_and_leads_the_report(fuzz, toy):
    (before,) = fuzz("list --json").json
    ran = fuzz(toy, "--yes")
    (row,) = ran.json
    assert (ran.status, row["last_good"], row["first_bad"]) == (0, "1.0", "3.0")
    assert row["skipped"] == {"2.0": "ImportError: too old"}
    assert "Downloading toy 3.0" in ran.err
    fuzz("merge fuzz-corpus.db --corpus merged.db")
    (after,) = fuzz("list --json --corpus merged.db").json
    assert after["impact_points"] > before["impact_points"]
    fuzz("report --plugin plant.py")
    title, _, opening = Path("reports", row["id"], "report.md").read_text().splitlines()[:3]
    assert "a regression since toy 3.0" in title
    assert opening.startswith("**This is a regression since toy 3.0 or earlier.** The script below passes with 1.0.")


def test_nothing_large_is_downloaded_without_a_yes(fuzz, toy, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    ran = fuzz(toy)
    assert "takes a lot" in ran.err
    assert (ran.json[0]["first_bad"], ran.json[0]["reason"]) == (None, "3.0 was not downloaded")
    assert not Path("cache").exists()
    assert "no package 'nope'" in fuzz(toy, "--package", "nope").err


@pytest.mark.parametrize(
    ("symptom", "run", "control", "is_skipped"),
    [
        (Symptom.CRASH, ScriptRun(FIXED, output="actual:   a result"), FIXED, False),
        (Symptom.CRASH, ScriptRun(FIXED, output="actual:   an error: its IR version is too new"), FIXED, True),
        (Symptom.CRASH, ScriptRun(FAILING), FIXED, False),
        (Symptom.CRASH, ScriptRun(FAILING), FAILING, True),
        (Symptom.INVALID_MODEL, ScriptRun(FAILING, output="actual:   Pad: input 2 has a wrong type"), FIXED, False),
        (Symptom.INVALID_MODEL, ScriptRun(FAILING, output="actual:   ir_version is higher than ours"), FIXED, True),
    ],
)
def test_a_release_that_fails_for_its_age_is_neither_good_nor_bad(symptom, run, control, is_skipped):
    job = Job(SimpleNamespace(symptom=symptom, rate=1), "script", "control", "actual:   Pad: input 1 has a wrong type")
    python = SimpleNamespace(run=lambda _, script: run if script == "script" else ScriptRun(control))
    python.runs_afresh = lambda *_: [run]
    assert (mark_of(python, job)[0] == Mark.SKIPPED) == is_skipped


@pytest.mark.parametrize(
    ("error", "ending"), [("Pad: a pad is too large", SystemExit), ("IR version 99", RuntimeError)]
)
def test_a_runtime_errors_script_takes_no_other_error_for_its_own(error, ending):
    failure = Failure(Verdict.BUG, Symptom.RUNTIME_ERROR, Wording("Pad: a pad is too large"), "Pad: a pad is too large")
    names = {"run": Mock(side_effect=RuntimeError(error)), "onnx_model": Mock(), "feeds": {}, "sys": sys}
    with pytest.raises(ending):
        exec(ending_for(failure, "", is_quoted=True), names)


def test_a_release_that_fails_only_in_some_processes_is_not_good(tmp_path):
    count = tmp_path / "count"
    script = f"import sys\nwith open({str(count)!r}, 'a') as file:\n    file.write('x')\n    sys.exit(file.tell() == 3)"
    with OtherPython(Path(sys.executable), ahead=()) as python:
        assert mark_of(python, Job(SimpleNamespace(symptom=Symptom.VALUE, rate=1), script))[0] == Mark.BAD


def test_a_library_that_loads_only_at_the_second_try_does_not_load(tmp_path):
    (tmp_path / "half.py").write_text("import sys\nif not hasattr(sys, 'tried'):\n    sys.tried = True\n    1 / 0")
    with OtherPython(Path(sys.executable), ahead=("half",), overlay=tmp_path) as python:
        assert python.run(Symptom.VALUE, "import half").reason.startswith("ZeroDivisionError")


def test_a_library_that_prints_an_error_as_it_loads_ends_a_script_as_it_would_by_hand(tmp_path):
    (tmp_path / "noisy.py").write_text("import sys\nsys.excepthook(ValueError, ValueError(), None)")
    script = "import sys\nsys.excepthook = lambda *_: sys.exit(2)\nimport noisy"
    with OtherPython(Path(sys.executable), ahead=("noisy",), overlay=tmp_path) as python:
        assert python.run(Symptom.VALUE, script).result == ReplayResult.COULD_NOT_RUN
