import subprocess
import sys
from pathlib import Path

import pytest

from corpus.store.corpus import Corpus
from oracles.results.blame import Blame, Function
from oracles.results.failures import Crash, Flaw, Symptom
from tests.support import specimen


@pytest.fixture
def stocked(fuzz):
    with Corpus(Path("fuzz-corpus.db"), create=True) as corpus:
        origin = corpus.begin(1, {}, {}, ())
        for op in ("sin", "cos", "tan"):
            fields = {
                "symptom": Symptom.INVALID_MODEL,
                "kind": Flaw.TYPE_NOT_ALLOWED,
                "blame": Blame("exporter", site=Function(op)),
            }
            corpus.add(specimen(op, "int32", traits=["integers"], **fields), origin)
        corpus.add(specimen("abs"), origin)
        corpus.add(specimen("neg", symptom=Symptom.CRASH, kind=Crash("[red]\x1b[2J")), origin)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --exporter jit", "torchscript, dynamo"),
        ("run --backend ort", "onnxruntime, onnxruntime-cuda"),
        ("run --dtype half", "float32, int64"),
        ("run --opset 3", "from 6 to"),
        ("run --op cumsun", "did you mean cumsum"),
        ("run --time soon", "90s, 10m or 2h"),
        ("run --fail-on always", "'never', 'new', 'any'"),
        ("run --workers 0", "--workers"),
        ("run --opset 17 --op bitwise_left_shift --dtype float32 --backend onnxruntime", "accepts no program"),
        ("run --corpus nowhere/corpus.db", "no folder nowhere"),
        ("list", "no corpus at fuzz-corpus.db"),
        ("list --symptom bad", "'crash', 'value'"),
    ],
)
def test_a_wrong_value_gets_one_line_that_names_the_right_ones(fuzz, line, words):
    ran = fuzz(line)
    (error,) = [line for line in ran.err.splitlines() if not line.startswith("Seed")]
    assert (ran.status, words in error) == (2, True)


def test_the_list_leads_with_the_grave_and_folds_a_cause(fuzz, stocked):
    *grave, cause = fuzz("list").out.splitlines()
    assert (len(grave), "and 2 more" in cause) == (2, True)
    assert any("[red]\\x1b[2J" in line for line in grave)
    twins = fuzz(f"list --json --cause {cause.split()[0]}").json
    assert len(twins) == len(fuzz(f"list --group {twins[0]['group']}").out.splitlines()) == 3
    assert [one["ops"] for one in fuzz("list --json --dtype int32 --op aten::cos").json] == [["cos"]]


@pytest.mark.parametrize("command", ["--help", "list"])
def test_looking_loads_no_library_under_test(stocked, command):
    loaded = "print(sorted({'torch', 'onnx', 'onnxruntime'} & set(sys.modules)))"
    code = f"import sys; from fuzzer.cli.app import invoke; invoke([{command!r}]); {loaded}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("[]\n")


def test_the_doctor_says_how_to_install_what_is_missing(fuzz):
    Path("hide.py").write_text(
        "import sys\nsys.modules.update(tensorrt_rtx=None, tvm=None, openvino=None, torch_mlir=None)\n"
    )
    rows = {row["name"]: row for row in fuzz("doctor --json --plugin hide.py").json}
    assert all(rows[name]["available"] and rows[name]["path"] for name in ("torchscript", "dynamo", "onnxruntime"))
    assert (rows["tvm"]["available"], rows["tvm"]["install"].startswith("pip install")) == (False, True)
