import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import plant, run_script

SIN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --cases 12 --seed 1 --workers 1"


def test_the_whole_loop(fuzz, tmp_path):
    plugin = plant(tmp_path, "sin", "return g.op('Cos', x)")
    ran = fuzz(f"{SIN} --json --fail-on new --plugin", plugin)
    assert (ran.status, ran.json["cases"], ran.json["new_bugs"], ran.json["internal_errors"]) == (1, 12, 1, 0)
    assert fuzz(f"{SIN} --fail-on new --plugin", plugin).status == 0
    assert fuzz(f"{SIN} --fail-on any --plugin", plugin).status == 1

    (found,) = fuzz("list --json").json
    assert (found["ops"], found["nodes"], found["blame"], found["status"]) == (["sin"], 1, "exporter", "open")
    shown = fuzz(f"show {found['id'][:4]} --plugin", plugin).out
    assert ("at opsets 17-20;" in shown, "passes at opsets 7-16, with dynamo" in shown) == (True, True), shown
    assert "v0 = torch.sin(x0)" in shown

    assert fuzz("report --out reports").status == 0
    folder = tmp_path / "reports" / found["id"]
    assert {file.name for file in folder.iterdir()} == {"report.md", "repro.py", "model.onnx"}
    assert fuzz("replay --plugin", plugin).status == 1
    without = fuzz("replay --json").json[0]
    assert (without["status"], without["result"], "plant.py" in without["reason"]) == ("open", "could not run", True)

    plant(tmp_path, "sin", "return g.op('Sin', x)")
    mended = fuzz("replay --json --plugin", plugin)
    assert (mended.status, mended.json[0]["status"]) == (0, "fixed")
    assert run_script(folder / "repro.py", plugin).returncode == 0
    assert run_script(folder / "repro.py").returncode == 2
    plant(tmp_path, "sin", "return g.op('Cos', x)")
    assert fuzz("replay --json --plugin", plugin).json[0]["status"] == "regressed"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("return g.op('Cos', x)", 1),
        ("return g.op('Cast', x, to_i=11)", 1),
        ("return g.op('Not', x)", 1),
        ("return [][0]", 1),
        ("return ctypes.string_at(0)", -signal.SIGSEGV),
    ],
)
def test_a_script_shows_its_bug_in_a_fresh_process(fuzz, tmp_path, body, status):
    plugin = plant(tmp_path, "sin", body)
    fuzz(f"{SIN} --cases 3 --plugin", plugin)
    assert fuzz("replay --json --plugin", plugin).json[0]["result"] == "still failing"
    fuzz("report --out reports")
    (script,) = tmp_path.glob("reports/*/repro.py")
    done = run_script(script, plugin)
    assert (done.returncode, "expected:" in done.stdout, "actual:" in done.stdout) == (status, True, True)


def test_a_seed_repeats_a_campaign(fuzz):
    def campaign(seed, name):
        fuzz(f"run --opset 13 --backend onnxruntime --cases 60 --workers 1 --seed {seed} --corpus {name}")
        findings = [(one["id"], one["ops"], one["hits"]) for one in fuzz(f"list --all --json --corpus {name}").json]
        return findings, sqlite3.connect(name).execute("select * from tallies").fetchall()

    assert campaign(5, "a.db") == campaign(5, "b.db") != campaign(6, "c.db")


def test_what_the_deadline_cuts_off_is_taken_up_by_the_next_campaign(fuzz, tmp_path):
    plugin = plant(
        tmp_path,
        "sin",
        "planted.calls = getattr(planted, 'calls', 0) + 1\ntime.sleep(60 * (planted.calls > 1))\nreturn x",
    )
    assert fuzz(f"{SIN} --cases 1 --time 3s --json --plugin", plugin).json["pending"] == 1
    assert fuzz("list --json").json == []
    (pending,) = fuzz("list --all --json").json
    plant(tmp_path, "sin", "return g.op('Cos', x)")
    fuzz(f"{SIN} --cases 1 --seed 2 --plugin", plugin)
    assert [one["status"] for one in fuzz("list --all --json").json] == ["open"]
    assert fuzz(f"show {pending['id']} --no-extent --json").json["status"] == "open"


def test_an_error_of_ours_is_no_finding(fuzz, tmp_path):
    plugin = "from oracles.subjects import torch_model\ntorch_model.LoadedTorchModel.spread = None\n"
    (tmp_path / "break.py").write_text(plugin)
    ran = fuzz(f"{SIN} --cases 2 --time 4s --json --plugin break.py --plugin", plant(tmp_path, "sin", "return x"))
    assert (ran.status, ran.json["new_bugs"], ran.json["internal_errors"] > 0) == (3, 0, True)
    assert "TypeError" in ran.err


def test_a_broken_backend_gives_one_message(fuzz, tmp_path):
    (tmp_path / "break.py").write_text(
        "import onnxruntime\nonnxruntime.InferenceSession = lambda *a, **k: __import__('os').abort()\n"
    )
    ran = fuzz(f"{SIN} --plugin break.py")
    assert (ran.status, ran.err.count("\n"), "SIGABRT" in ran.err) == (2, 1, True)


def test_without_tensorrt_the_summary_says_how_to_add_it(fuzz, tmp_path):
    (tmp_path / "hide.py").write_text("import sys\nsys.modules.update(tensorrt=None, tensorrt_rtx=None)\n")
    ran = fuzz("run --opset 17 --op abs --dtype float32 --cases 2 --plugin hide.py")
    assert (ran.status, [line for line in ran.out.splitlines() if "tensorrt-rtx]" in line] != []) == (0, True)
    assert fuzz("run --backend tensorrt-rtx --plugin hide.py").status == 2


def test_ctrl_c_keeps_the_findings_and_leaves_no_process(fuzz, tmp_path):
    Path("corpus").mkdir()  # the names of our packages are common words
    Path("generators.py").write_text("raise SystemExit('the wrong module')")
    Path("corpus/__init__.py").write_text("raise SystemExit('the wrong package')")
    plugin = plant(tmp_path, "sin", "return x")
    command = [
        Path(sys.executable).with_name("fuzz"),
        *SIN.split(),
        "--cases=999999",
        "--workers=2",
        f"--plugin={plugin}",
    ]
    with psutil.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        announced = next(line for line in process.stderr if "PyTorch gives" in line).split()[0]
        descendants = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == 130
    assert len(descendants) >= 3
    assert [one for one in descendants if one.is_running() and one.status() != psutil.STATUS_ZOMBIE] == []
    assert [one["id"] for one in fuzz("list --json").json] == [announced]


@pytest.mark.parametrize(
    ("flags", "body", "title"),
    [
        (
            "--op aten::neg --dtype int32",
            "return g.op('Neg', g.op('Cast', x, to_i=7) if x.type().scalarType() == 'Int' else x)",
            "torch.neg(x) on int32 returns int64, where PyTorch returns int32",
        ),
        (
            "--op negative --dtype int64",
            "if x.type().scalarType() != 'Long': return g.op('Neg', x)\n"
            "return g.op('Cast', g.op('Neg', g.op('Cast', x, to_i=1)), to_i=7)",
            "torch.neg(x) on int64 with x = [",
        ),
    ],
    ids=["a wrong dtype", "integers through floats"],
)
def test_faults_like_the_founding_bugs_are_found(fuzz, tmp_path, flags, body, title):
    search = "--opset 17 --backend onnxruntime --max-nodes 1 --cases 60 --seed 1 --workers 1"
    ran = fuzz(f"run {flags} {search} --plugin", plant(tmp_path, "neg", body))
    assert ", by impact: " in ran.out
    assert any(title in one["title"] and one["nodes"] == 1 for one in fuzz("list --json").json)
