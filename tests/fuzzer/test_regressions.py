import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from fuzzer.regressions.baseline import Baseline, There
from fuzzer.regressions.inquiry import Inquiry
from fuzzer.triage.failing_case import FailingCase
from fuzzer.workers.process import WorkerSettings
from generators.program.values import from_array
from oracles.cases import program_case
from tests.support import X, call, plant, program

SIN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --cases 4 --seed 1 --workers 1"
# Wrong for large values in both environments. Here also for all others, unless told otherwise.
BODY = """
    import os
    constant = lambda value: g.op("Constant", value_t=torch.tensor(value))
    far = g.op("Greater", g.op("Abs", x), constant(50.0))
    if os.environ.get("BASELINE"):
        return {there}
    return {here}
"""
OLD_BUG, WRONG, RIGHT = (
    'g.op("Where", far, x, g.op("Sin", x))',
    'g.op("Where", far, x, g.op("Cos", x))',
    'g.op("Sin", x)',
)
REFUSAL = "exec(\"raise NotImplementedError('sin is not supported')\")"


def python_with(folder, setting):
    path = folder / "python"
    path.write_text(f'#!/bin/sh\n{setting}\nexec "{sys.executable}" "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def baseline(tmp_path):
    return python_with(tmp_path, "export BASELINE=1")


def flag_for(folder, there, here):
    return f"--plugin={plant(folder, 'sin', BODY.format(there=there, here=here))}"


def test_a_regression_fails_the_run_under_an_ignored_and_known_finding(fuzz, tmp_path, baseline):
    plugin = flag_for(tmp_path, OLD_BUG, WRONG)
    (known,) = fuzz(f"{SIN} --json", plugin).json["new_ids"]
    fuzz("triage", known, "ignored")
    Path("known.txt").write_text(known)
    line = f"{SIN} --fail-on new --known known.txt --json --summary out/s.md --junit j.xml --baseline"
    ran = fuzz(line, baseline, plugin)
    assert (ran.status, ran.json["failing_ids"], ran.json["new_ids"]) == (1, [known], [])
    (regression,) = ran.json["regressions"]
    assert regression["baseline"] == "passes"
    assert regression["script"] in Path("out/s.md").read_text()
    assert ElementTree.parse("j.xml").find("testsuite").get("failures") == "1"


def test_an_old_bug_is_no_regression_and_its_fix_is_told(fuzz, tmp_path, baseline):
    line = f"{SIN} --fail-on any --json --summary s.md --baseline"
    ran = fuzz(line, baseline, flag_for(tmp_path, OLD_BUG, OLD_BUG))
    assert (ran.status, ran.json["fixed_ids"]) == (0, [])
    assert ran.json["baseline"]["in_the_baseline"] == ran.json["baseline"]["seen"] > 0
    mended = fuzz(line, baseline, flag_for(tmp_path, OLD_BUG, RIGHT))
    assert (mended.status, mended.json["fixed_ids"]) == (0, ran.json["new_ids"])
    assert "Fixed by this change" in Path("s.md").read_text()
    assert [row["status"] for row in fuzz("list --json").json] == ["open"]


def test_a_new_refusal_is_a_regression_also_where_only_scripts_run_in_the_baseline(fuzz, tmp_path):
    without_our_worker = python_with(tmp_path, 'export BASELINE=1; case "$2" in *"import relay"*) exit 1;; esac')
    ran = fuzz(f"{SIN} --cases 1 --fail-on new --baseline", without_our_worker, flag_for(tmp_path, RIGHT, REFUSAL))
    assert (ran.status, "refused here" in ran.out, "so scripts are run there" in ran.err) == (1, True, True)


def test_an_old_bug_on_one_set_of_inputs_hides_no_regression_on_a_later_one(worker_with, toolchain, tmp_path, baseline):
    below = f'g.op("Where", g.op("Less", x, constant(-1.0)), x, {OLD_BUG})'
    plugin = plant(tmp_path, "sin", BODY.format(there=OLD_BUG, here=below))
    worker, drawn = worker_with(plugin), program([[0.5]], call("torch.sin", X))

    def suspect_with(*values):
        more = tuple(from_array(np.float32([value])) for value in values)
        case = program_case(replace(drawn, leaves=(replace(drawn.leaves[0], more_values=more),)), "torchscript", 17)
        (failure,) = worker.screen(case, ("onnxruntime",)).bugs
        return Inquiry(worker, there, 0, toolchain).suspect(FailingCase(case, failure, {}))

    with Baseline(baseline, WorkerSettings(plugins=(plugin,)), 1, pytest.fail) as there:
        assert suspect_with(100, 0.25) is None
        suspect = suspect_with(100, -2)
    assert suspect.there == There.PASSES
    assert suspect.failing.case.program.leaves[0].more_values == (from_array(np.float32([-2])),)


def test_a_changed_translator_is_found_without_being_named(tmp_path):
    shutil.copytree(Path(importlib.util.find_spec("onnxscript").origin).parent, tmp_path / "edited/onnxscript")
    file = tmp_path / "edited/onnxscript/function_libs/torch_lib/ops/core.py"
    file.write_text(file.read_text().replace("return op.Atanh(self)", "return op.Atan(self)"))
    root = str(Path(__file__).parents[2])
    baseline = python_with(tmp_path, "unset PYTHONPATH")
    line = "-m fuzzer run --changed --cases 8 --opset 18 --seed 1 --workers 1 --baseline"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "edited"), root])}
    done = subprocess.run(
        [sys.executable, *line.split(), baseline],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1, done.stderr
    assert "aten_atanh: reached" in done.stdout
    assert "atanh(x)" in done.stdout.partition("Fails the run")[2]


@pytest.mark.parametrize(
    ("flags", "words"),
    [("--changed", "needs --baseline"), ("--diff notes.txt", "no unified diff"), ("--diff gone.diff", "gone.diff")],
)
def test_a_mistake_is_named_before_anything_is_written(fuzz, flags, words):
    Path("notes.txt").write_text("hello")
    ran = fuzz(f"run {flags}")
    assert (ran.status, words in ran.err, Path("fuzz-corpus.db").exists()) == (2, True, False)


def test_a_baseline_that_has_the_patch_too_is_refused(fuzz):
    first = Path(importlib.util.find_spec("onnxscript").origin).read_text().partition("\n")[0]
    patch = f"--- a/onnxscript/__init__.py\n+++ b/onnxscript/__init__.py\n@@ -1 +1 @@\n-old = 1\n+{first}\n"
    Path("my.diff").write_bytes(patch.replace("\n", "\r\n").encode("utf-16"))
    ran = fuzz("run --diff my.diff --baseline", sys.executable)
    assert (ran.status, "the same onnxscript" in ran.err) == (2, True)
