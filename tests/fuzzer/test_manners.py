"""How a command behaves when its surroundings do not."""

import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from corpus.store.corpus import Corpus
from corpus.store.database import CorpusError
from tests.support import plant, specimen

SIN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --seed 1 --workers 1"
FUZZ = [sys.executable, "-m", "fuzzer"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def finding(fuzz):
    with Corpus(Path("fuzz-corpus.db"), create=True) as corpus:
        return corpus.add(specimen("cumsum"), corpus.begin(1, {}, {}, ()))[0]


def test_a_closed_pipe_changes_no_exit_status(finding):
    with subprocess.Popen([*FUZZ, "list"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as listing:
        listing.stdout.close()
        assert (b"Traceback" in listing.stderr.read(), listing.wait()) == (False, 0)


def test_a_misspelt_op_gets_a_suggestion(fuzz, finding):
    assert "These have some: cumsum (1)" in fuzz("list --op cumsun").err
    assert "cumsum" in fuzz("run --op cumsun --workers 1").err


def test_known_takes_a_prefix(fuzz, tmp_path):
    line = f"{SIN} --cases 2 --fail-on any --json --plugin {plant(tmp_path, 'sin', 'return x')}"
    (new,) = fuzz(line).json["failing_ids"]
    Path("known.txt").write_text(new[:4].upper())
    assert fuzz(line, "--known", "known.txt").status == 0


@posix
def test_time_bounds_the_start_and_nothing_judged_is_no_success(fuzz):
    Path("slow.py").write_text("import time\ntime.sleep(600)\n")
    ran = fuzz(f"{SIN} --time 1s --plugin slow.py --junit junit.xml")
    assert (ran.status, "no program was judged" in ran.err, "slow.py" in ran.err) == (2, True, True)
    assert "no program was judged" in ElementTree.parse("junit.xml").find(".//error").text


def test_a_full_disk_claims_nothing_as_pending(fuzz, tmp_path, monkeypatch):
    def full(*_):
        raise CorpusError("its disk is full")

    for method in ("add_pending", "record_hits"):
        monkeypatch.setattr(Corpus, method, full)
    ran = fuzz(f"{SIN} --cases 2 --json --plugin", plant(tmp_path, "sin", "return x"))
    assert (ran.status, ran.json["pending"], "could not be written" in ran.err) == (2, 0, True)


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGHUP", 130), ("SIGKILL", -9)])
def test_a_waiting_failure_outlasts_the_campaign(fuzz, tmp_path, name, status):
    # The first export is wrong, and the next, which is its triage's, waits for the signal.
    body = "import os\nif os.path.exists('seen'):\n    open('waiting', 'w').close()\n    time.sleep(600)\n"
    plugin = plant(tmp_path, "sin", body + "open('seen', 'w').close()\nreturn x")
    command = [*FUZZ, *SIN.split(), "--cases=1", "--junit=junit.xml", "--plugin", plugin]
    # The tests themselves may run under nohup.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as campaign:
        while not Path("waiting").exists() and campaign.poll() is None:
            time.sleep(0.05)
        campaign.send_signal(signal.Signals[name])
    assert (campaign.returncode, Path("junit.xml").exists()) == (status, name == "SIGHUP")
    assert [row["status"] for row in fuzz("list --status pending --json").json] == ["pending"]


def test_a_failure_that_does_not_come_again_leaves_a_trace_and_no_bug(fuzz, tmp_path):
    seen = str(tmp_path / "seen")
    body = f"import os\nif os.path.exists({seen!r}):\n    return g.op('Sin', x)\nopen({seen!r}, 'w').close()\nreturn x"
    assert fuzz(f"{SIN} --cases 1 --json --plugin", plant(tmp_path, "sin", body)).json["unconfirmed"] == 1
    assert [row["verdict"] for row in fuzz("list --all --json").json] == ["unspecified"]
