"""`make test-gpu` says that something held only if it did. The commands' answers are canned."""

import json
import subprocess
from pathlib import Path

import pytest

from scripts import check_gpu

RTX = "tensorrt-rtx"


@pytest.fixture
def answers(monkeypatch):
    canned = {
        "doctor": {"name": RTX, "available": True, "version": "1.7", "depth": "gpu", "problem": None},
        "pytest": {"tests": 3, "failures": 0, "errors": 0, "skipped": 1},
        "check": {"verdict": "pass", "depths": {RTX: "gpu"}},
        "run": {"cases": 9, "new_bugs": 2, "gaps": 1, "internal_errors": 0, "depths": {RTX: "gpu"}},
    }

    def python(log, *arguments):
        command = "pytest" if "pytest" in arguments else arguments[2]
        answer = canned[command]
        if command == "pytest":
            counts = " ".join(f'{name}="{count}"' for name, count in answer.items())
            Path(arguments[-1].removeprefix("--junit-xml=")).write_text(f"<testsuite {counts}/>")
        printed = json.dumps(answer if command == "run" else [answer])
        return subprocess.CompletedProcess(arguments, answer.get("status", 0), printed)

    monkeypatch.setattr(check_gpu, "python", python)
    return canned


@pytest.mark.parametrize(
    ("command", "change", "status"),
    [
        ("run", {}, 0),
        ("doctor", {"status": 3}, 1),
        ("doctor", {"depth": "translation"}, 2),
        ("doctor", {"depth": "translation", "problem": "engines do not run"}, 1),
        ("pytest", {"skipped": 3}, 1),
        ("pytest", {"failures": 1, "status": 1}, 1),
        ("check", {"verdict": "gap"}, 1),
        ("check", {"depths": {RTX: "translation"}}, 1),
        ("run", {"internal_errors": 1}, 1),
        ("run", {"depths": {}}, 1),
        ("run", {"status": 2}, 1),
    ],
)
def test_the_exit_status(answers, tmp_path, capsys, command, change, status):
    answers[command] |= change
    assert check_gpu.main(["--out", str(tmp_path)]) == status
    assert ("FAILED" in capsys.readouterr().out) == (status == 1)
