import io
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import plant

SIN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --cases 3 --seed 1 --workers 1"
GH = """\
import json, sys
json.dump([sys.argv[1:], sys.stdin.read()], open("gh.json", "w"))
print("https://github.com/pytorch/pytorch/issues/0")
"""


@pytest.fixture
def planted(fuzz, tmp_path):
    """A finding whose blame falls on PyTorch's own code, and the flag that brings it about."""
    Path("plant.py").write_text(
        "from torch.onnx._internal.torchscript_exporter import jit_utils\n"
        "real = jit_utils._add_op\n"
        "jit_utils._add_op = lambda g, name, *args, **more: real(g, name.replace('Sin', 'Cos'), *args, **more)\n"
        "jit_utils._add_op.__globals__['__name__'] = 'torch.planted'\n"
    )
    (finding,) = fuzz(f"{SIN} --json --plugin plant.py").json["new_ids"]
    return finding


def stand_in(folder, name, source):
    path = folder / name
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(("answer", "is_filed"), [("", False), ("n\n", False), ("y\n", True)])
def test_filing_asks_first(fuzz, planted, tmp_path, monkeypatch, answer, is_filed):
    monkeypatch.setenv("PATH", str(stand_in(tmp_path, "gh", GH).parent))
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    ran = fuzz("file --plugin plant.py", planted)
    assert "issues?q=is%3Aissue" in ran.out
    (row,) = fuzz("list --json").json
    assert (Path("gh.json").exists(), row["status"] == "filed", bool(row["url"])) == (is_filed,) * 3
    if is_filed:
        arguments, body = json.loads(Path("gh.json").read_text())
        assert arguments[2] == "--repo=pytorch/pytorch"
        assert arguments[3].startswith("--title=[ONNX] torch.sin")
        assert "torch.sin(x0)" in body
        assert fuzz("file --plugin plant.py", planted).status == 2


def test_without_gh_there_is_a_link_and_without_the_bug_nothing(fuzz, planted, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "/issues/new?title=" in fuzz("file --plugin plant.py", planted).out
    assert "does not reproduce" in fuzz("file", planted).err


def test_campaigns_and_replays_respect_a_decision(fuzz, planted):
    assert fuzz("triage", planted[:5], "ignored", "--note", "on purpose").status == 0
    assert fuzz(f"{SIN} --fail-on any --plugin plant.py").status == 0
    (row,) = (ran := fuzz("replay --json --plugin plant.py")).json
    assert (ran.status, row["status"], row["note"]) == (0, "ignored", "on purpose")


def test_known_findings_do_not_fail_a_run(fuzz, planted):
    Path("known.txt").write_text("# accepted\r\n" + fuzz("list --expand").out, "utf-16")
    line = f"{SIN} --fail-on any --plugin plant.py --junit out/junit.xml"
    assert fuzz(line, "--known", "known.txt").status == 0
    assert fuzz(line).status == 1
    assert ElementTree.parse("out/junit.xml").find("testsuite").get("failures") == "1"
    Path("known.txt").write_text("sin is wrong\n")
    assert "known.txt:1" in fuzz(line, "--known", "known.txt").err


def test_other_pythons(fuzz, tmp_path):
    body = "import os\nreturn g.op('Sin' if os.environ.get('MENDED') else 'Cos', x)"
    plugin = f"--plugin={plant(tmp_path, 'sin', body)}"
    source = "import os, sys\nos.environ['MENDED'] = '1'\nos.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    mended = stand_in(tmp_path, "python", source)
    assert fuzz(f"{SIN} --fail-on new --baseline", sys.executable, plugin).status == 0
    assert fuzz(f"{SIN} --fail-on any --baseline", mended, plugin).status == 1
    (row,) = fuzz("replay --json --python", mended, plugin).json
    assert (row["status"], row["elsewhere"]) == ("open", {str(mended): "fixed"})
    table = fuzz("replay --python", mended).out  # without its plugin
    assert f"{mended}: SystemError: give the paths of the plugins" in table
    assert fuzz("replay --python", stand_in(tmp_path, "other", "print('hello')")).status == 2


def test_findings_as_a_test_file(fuzz, tmp_path):
    fuzz("run --opset 11 --backend onnxruntime --op cumsum --dtype int32 --max-nodes 1 --cases 5 --seed 1 --workers 1")
    findings = fuzz("list --json").json[:1]
    if not findings:
        pytest.skip("this torch exports cumsum of int32 rightly")
    fuzz("report --pytest --out suite", findings[0]["id"])
    done = subprocess.run([sys.executable, "-m", "pytest", "suite"], capture_output=True, text=True, check=False)
    assert "1 failed" in done.stdout
    assert "expected: " in done.stdout
