"""Today's interface is a superset of the released one, which interface/ holds as data."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from tests.release import released
from tests.release.released import api, load

COMMANDS, API, SHAPES, SETTINGS, EXIT = (
    load(f"interface/{name}.json") for name in ("commands", "api", "json", "settings", "exit_statuses")
)
FACTS = load("format1/facts.json")
ID, CEIL = FACTS["named"], FACTS["campaigns"]["wrong value"]
TORCHSCRIPT = "--exporter torchscript --opset 17 --workers 1"


def assert_shape(command, *values):
    assert list(released.json_breaks(SHAPES[command], values)) == []


def write_settings(values):
    lines = [f"{key} = {json.dumps(value)}" for key, value in values.items()]
    Path("pyproject.toml").write_text("\n".join(["[tool.fuzz]", *lines]))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_flags_and_arguments(fuzz, name):
    assert list(released.command_breaks(COMMANDS[name], released.commands()[name])) == []
    assert fuzz(f"{name.removeprefix('fuzz')} --help").status == EXIT["done"]


def test_the_version_is_printed(fuzz):
    ran = fuzz("--version")
    assert (ran.status, ran.out[0].isdigit()) == (EXIT["done"], True)


@pytest.mark.parametrize("key", SETTINGS)
def test_a_setting_is_accepted(fuzz, old, key):
    for spelling in {key, key.replace("-", "_")}:
        write_settings({spelling: SETTINGS[key]})
        assert fuzz("list").status == EXIT["done"]


def test_settings_steer_a_campaign(fuzz, old):
    Path("known.txt").write_text("# none yet\n")
    ours = {key: value for key, value in SETTINGS.items() if key not in ("cluster", "baseline")}
    write_settings(ours | {"corpus": "set.db"})
    ran = fuzz("run --json")
    assert (ran.status, ran.json["seed"], ran.json["cases"]) == (EXIT["bugs"], SETTINGS["seed"], SETTINGS["cases"])
    assert [(row["id"], row["opsets"]) for row in fuzz("list --json").json] == [(ID["wrong value"], SETTINGS["opset"])]
    assert Path(SETTINGS["junit"]).exists()


def test_the_corpus_is_named_by_flag_then_environment_then_settings(fuzz, old, monkeypatch):
    Path(old).rename("moved.db")
    write_settings({"corpus": "missing.db"})
    monkeypatch.setenv("FUZZ_CORPUS", "moved.db")
    assert fuzz("list --json").json
    monkeypatch.setenv("FUZZ_CORPUS", "missing.db")
    assert fuzz("list --json --corpus moved.db").json


def test_run_keeps_its_json_and_exit_statuses(fuzz, old):
    line = f"run --json --corpus new.db {CEIL}"
    Path("known.txt").write_text(f"{ID['wrong value']}  a title\n")
    ends = ("--fail-on new", "--fail-on new", "--fail-on any", "--fail-on any --known known.txt", "")
    runs = [fuzz(f"{line} {end}") for end in ends]
    assert [ran.status for ran in runs] == [EXIT[name] for name in ("bugs", "done", "bugs", "done", "done")]
    assert_shape("run", *(ran.json for ran in runs))


def test_list_and_show_keep_their_json(fuzz, old):
    assert_shape("list", fuzz("list --all --json").json)
    assert_shape("show", *(fuzz("show --no-extent --json", finding).json for finding in FACTS["shown"]))


def test_replay_keeps_its_json_and_exit_statuses(fuzz, old):
    line = "replay --json --workers 1 --plugin planted.py --plugin toy_backend.py"
    failing = fuzz(line, ID["plugin's backend"], "--python", sys.executable)
    excused = fuzz(line, ID["fixed"], ID["invalid model"], ID["dynamic axes"])
    assert (failing.status, excused.status) == (EXIT["bugs"], EXIT["done"])
    assert failing.json[0]["elsewhere"] == {sys.executable: "still failing"}
    assert_shape("replay", failing.json, excused.json)


def test_check_keeps_its_json_and_exit_statuses(fuzz, old):
    Path("rounds.py").write_text("import torch\nmodel, inputs = torch.round, (torch.ones(2),)\n")
    toy = "rounds.py --plugin toy_backend.py --backend toy"
    ends = {
        "rounds_up.py": "done",
        "rounds_up.py --plugin planted.py --corpus new.db": "bugs",
        toy: "done",
        f"{toy} --fail-on gap": "bugs",
        "missing.py rounds_up.py --plugin planted.py --no-reduce": "wrong usage or input",
    }
    runs = {end: fuzz(f"check --json {TORCHSCRIPT} {end}") for end in ends}
    assert {end: ran.status for end, ran in runs.items()} == {end: EXIT[name] for end, name in ends.items()}
    assert [ran.json[0]["verdict"] for ran in runs.values()] == ["pass", "bug", "gap", "gap", None]
    assert_shape("check", *(ran.json for ran in runs.values()))


def test_doctor_keeps_its_json_and_its_names(fuzz):
    hidden = ["tensorrt", "tensorrt_rtx", "tvm", "openvino", "torch_mlir"]  # they are slow to try
    Path("hide.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({hidden}))\n")
    ran = fuzz("doctor --json --plugin hide.py")
    assert ran.status == EXIT["done"]
    assert_shape("doctor", ran.json)
    names = load("interface/names.json")
    for kind in ("exporter", "backend"):
        assert set(names[kind]) <= {row["name"] for row in ran.json if row["kind"] == kind}


def test_ops_keeps_its_json_and_its_names_and_installed_plugins_load(fuzz, old, tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[onnx_export_fuzzer.plugins]\nmine = planted\n")
    monkeypatch.syspath_prepend(tmp_path)
    rows = fuzz("ops --json").json
    assert_shape("ops", rows)
    # A stored program may call only what is catalogued, and by the spelling that it was stored with.
    now = {row["name"]: set(row["spellings"]) for row in rows}
    then = load("interface/ops.json") | {"shift": ["shift"]}
    assert [(name, way) for name, ways in then.items() for way in ways if way not in now.get(name, ())] == []


@pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="it takes a minute: set SLOW_TESTS=1")
def test_ops_missing_keeps_its_json(fuzz):
    assert_shape("ops --missing", fuzz("ops --missing --json").json)


def test_triage_keeps_its_decisions(fuzz, old):
    for decision in COMMANDS["triage"]["arguments"][1]["choices"]:
        assert fuzz("triage", ID["crash"], decision, "--note", decision).status == EXIT["done"]
        row = fuzz("show --no-extent --json", ID["crash"]).json
        assert (row["status"], row["note"]) == (decision, decision)


@pytest.mark.parametrize(
    "line",
    [
        "nonsense",
        "list --nonsense",
        "list --corpus missing.db",
        "list --corpus planted.py",
        "show 0000",
        "run --time x",
    ],
)
def test_wrong_usage_or_input_has_its_exit_status(fuzz, old, line):
    assert fuzz(line).status == EXIT["wrong usage or input"]


def test_an_internal_error_has_its_exit_status(fuzz, old):
    plugin = Path("toy_backend.py")
    plugin.write_text(plugin.read_text().replace("raise Failed(", "raise ZeroDivisionError("))
    assert fuzz("check breaks.onnx --plugin toy_backend.py --backend toy").status == EXIT["internal error"]


INTERRUPTS = """
import os, pathlib, signal
from fuzzer.api import Args, op

def same(x):
    return x + 0

@op(same)
def draw_same(draw):
    if not (sent := pathlib.Path(__file__).with_name("sent")).exists():
        sent.touch()
        os.kill({pid}, signal.SIGINT)
    return Args(draw.tensor())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there, os.kill ends the process")
def test_an_interrupt_has_its_exit_status(fuzz):
    Path("interrupts.py").write_text(INTERRUPTS.format(pid=os.getpid()))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        ran = fuzz(f"run --plugin interrupts.py --op same --backend onnxruntime --time 30s --seed 1 {TORCHSCRIPT}")
    finally:
        signal.signal(signal.SIGINT, before)
    assert ran.status == EXIT["interrupted"]


@pytest.mark.parametrize("name", API)
def test_a_public_name_keeps_its_signature_fields_members_and_methods(name):
    assert list(released.api_breaks(API[name], released.python_api()[name])) == []


def test_public_objects_keep_the_attributes_that_no_signature_shows():
    arguments, output = api.Args(1, key=2), api.Output.of(np.ones((2, 3), np.int32))
    assert (tuple(arguments.args), dict(arguments.kwargs)) == ((1,), {"key": 2})
    assert (output.dtype, output.shape, output.values.sum()) == ("int32", (2, 3), 6)
    for kind in (api.Refused, api.Failed):
        error = kind("why", api.Depth.PARSE)
        assert (str(error), error.depth) == ("why", "parse")


DRAWS = """
from fuzzer.api import Args, op

def mixed(x, y, number, dim, dtype, count, mode, limit=None, flag=False):
    return x + 0

@op(mixed)
def draw_mixed(draw):
    x = draw.tensor([2])
    assert (x.rank, len(x.shape), x.dtype) == (2, 2, "float32")
    required = x, draw.like(x), draw.scalar(x), draw.dim(x), draw.dtype(), draw.integer(1, 3), draw.choice("ab")
    return Args(*required, limit=draw.optional([0.5]), flag=draw.flag())
"""


def test_the_documented_draws_work_in_a_plugin(fuzz):
    Path("draws.py").write_text(DRAWS)
    flags = "--op mixed --dtype float32 --max-nodes 1 --cases 5 --seed 1 --backend onnxruntime"
    ran = fuzz(f"run --json --plugin draws.py {flags} {TORCHSCRIPT}")
    assert (ran.status, ran.json["cases"], ran.json["internal_errors"]) == (EXIT["done"], 5, 0)


@settings(deadline=None, derandomize=True, database=None, max_examples=2, phases=[Phase.generate])
@given(api.programs(ops=["neg"], dtypes=["float32"], max_nodes=1))
def test_a_hypothesis_test_works(program):
    assert list(program.ops) == ["neg"]
    api.assert_exports(program, exporter="torchscript", opset=17, backends=["onnxruntime"], allow_gaps=False)
