"""A corpus written by the release opens, whole. Facts are compared, and wording is free to improve."""

import ast
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.release.released import FORMAT1, load
from tests.support import run_script

FACTS = load("format1/facts.json")
ID, ALIASES, SHOWN, CAMPAIGNS = (FACTS[key] for key in ("named", "aliases", "shown", "campaigns"))
LISTED = ["id", "verdict", "symptom", "blame", "exporter", "backend", "opsets", "dtypes", "ops", "nodes", "hits"]
LISTED += ["status", "depth", "rate", "plugins", "found", "note", "url"]
PLUGINS = "--plugin planted.py --plugin toy_backend.py --workers 1"
TRUSTED = f"{PLUGINS} --script rounds_up.py --script crossed_bounds.py"
STATUSES = ["pending", "open", "fixed", "regressed", "filed", "ignored", "duplicate"]


def listed(rows):
    return {row["id"]: {key: row[key] for key in LISTED} for row in rows}


def everything(fuzz, corpus="fuzz-corpus.db"):
    rows = fuzz("list --all --json --corpus", corpus).json
    assert len(rows) == len(listed(rows))
    return listed(rows)


def literals(source):
    """A program's values, arguments and dtypes, however it is laid out."""
    nodes = list(ast.walk(ast.parse(source)))
    dtypes = ("float", "bfloat", "int", "uint", "bool")
    return Counter(
        [repr(node.value) for node in nodes if isinstance(node, ast.Constant)]
        + [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.attr.startswith(dtypes)]
    )


def details(row):
    history = [(entry["time"], entry["result"], entry["versions"]) for entry in row["history"]]
    translators = [(one["function"], one["file"], one["line"]) for one in row["translators"]]
    return listed([row]), row["site"], row["extent"], row["versions"], history, translators


def assert_whole(fuzz, corpus="fuzz-corpus.db", but=None):
    for finding in sorted(SHOWN.keys() - {but}):
        then = SHOWN[finding]
        now = fuzz("show --no-extent --json --corpus", corpus, finding).json
        assert details(now) == details(then)
        assert literals(now["source"]) >= literals(then["source"]), finding
        assert all(now[key] for key in ("title", "message", "evidence") if then[key]), finding
    for alias, finding in ALIASES.items():
        assert fuzz("show --no-extent --json --corpus", corpus, alias).json["id"] == finding


def test_the_checked_in_file_is_still_of_format_1():
    with closing(sqlite3.connect(f"{(FORMAT1 / 'corpus.db').as_uri()}?mode=ro", uri=True)) as db:
        assert db.execute("select * from pragma_application_id, pragma_user_version").fetchone() == (0x4F584655, 1)
        assert {row[0] for row in db.execute("select id from findings")} == set(SHOWN)
        assert {row[0] for row in db.execute("select status from findings")} == set(STATUSES)
        for table in ("blobs", "aliases", "triggers", "hits", "replays", "tallies"):
            assert db.execute(f"select count(*) from {table}").fetchone()[0], table


def test_it_lists(fuzz, old):
    assert everything(fuzz) == listed(SHOWN.values())
    text = fuzz("list --all --expand").out
    assert {line.split()[0] for line in text.splitlines()} == set(SHOWN)
    bugs = {one for one, row in SHOWN.items() if row["verdict"] == "bug" and row["status"] != "pending"}
    assert set(listed(fuzz("list --json").json)) == bugs


@pytest.mark.parametrize("flag", ["symptom", "status", "verdict", "blame", "exporter", "backend", "dtype", "opset"])
def test_it_filters(fuzz, old, flag):
    values = {one: row[f"{flag}s"] if flag in ("dtype", "opset") else [row[flag]] for one, row in SHOWN.items()}
    for value in {value for some in values.values() for value in some} - {None}:
        found = listed(fuzz(f"list --all --json --{flag}", value).json)
        assert set(found) == {one for one in SHOWN if value in values[one]}, value


def test_it_shows(fuzz, old):
    assert_whole(fuzz)
    for finding, row in SHOWN.items():
        ran = fuzz("show --no-extent", finding[:7])
        assert ran.status == 0
        assert [fact for fact in (finding, row["url"], *row["note"].split()) if fact not in ran.out] == []


def test_it_replays(fuzz, old):
    ran = fuzz(f"replay --json {TRUSTED}", *ID.values())
    results = {row["id"]: row["result"] for row in ran.json}
    wanted = dict.fromkeys(ID, "still failing") | {"fixed": "fixed"}
    assert ({name: results[finding] for name, finding in ID.items()}, ran.status) == (wanted, 1)
    for finding in ID.values():
        then, now = SHOWN[finding], fuzz("show --no-extent --json", finding).json
        assert [now[key] for key in ("status", "note", "url")] == [then[key] for key in ("status", "note", "url")]
        assert len(now["history"]) == len(then["history"]) + 1


def test_without_its_plugins_and_scripts_nothing_is_called_fixed(fuzz, old):
    names = ("wrong value", "plugin's op", "plugin's backend", "script", "onnx file")
    rows = fuzz("replay --json --workers 1", *(ID[name] for name in names)).json
    assert [(row["result"], row["status"]) for row in rows] == [("could not run", "open")] * len(names)


def test_it_reports_with_scripts_that_run(fuzz, old):
    """The scripts run where this project cannot be imported, so they get a plugin that plants the fault without it."""
    Path("alone").mkdir()
    plant = "torch.onnx.register_custom_op_symbolic('aten::ceil', lambda g, x: g.op('Floor', x), 9)"
    Path("alone/planted.py").write_text(f"import torch\n{plant}\n")
    needs = {"wrong value": ["alone/planted.py"], "plugin's backend": [], "onnx file": []}
    assert fuzz(f"report --out out {TRUSTED}", *(ID[name] for name in needs), *ALIASES).status == 0
    for finding in (*(ID[name] for name in needs), *ALIASES.values()):
        assert all(Path("out", finding, file).stat().st_size for file in ("report.md", "repro.py", "model.onnx"))
    for name, plugins in needs.items():
        done = run_script(f"out/{ID[name]}/repro.py", *plugins)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), (name, done.stdout, done.stderr)


def test_every_planted_bug_gets_a_script_and_a_place_on_the_page(fuzz, old):
    planted = [one for one in ID.values() if SHOWN[one]["verdict"] == "bug" and SHOWN[one]["status"] != "pending"]
    assert fuzz(f"report --html --pytest --out out {TRUSTED}", *planted).status == 0
    page, tests = (Path("out", name).read_text(encoding="utf-8") for name in ("index.html", "test_findings.py"))
    ast.parse(tests)
    assert [one for one in planted if one not in page or one not in tests] == []


def test_it_merges_with_a_new_corpus_in_both_directions(fuzz, old):
    """The new corpus has one finding that the old lacks, and one that a person has filed there."""
    Path("other.py").write_text(Path("rounds_up.py").read_text())
    fuzz(f"check {FACTS['checks']['script'].replace('rounds_up', 'other')} --corpus new.db")
    (own,) = everything(fuzz, "new.db").values()
    fuzz(f"run {CAMPAIGNS['wrong dtype']} --corpus new.db")
    shared = everything(fuzz, "new.db")[ID["wrong dtype"]]
    Path("new copy.db").write_bytes(Path("new.db").read_bytes())
    wanted = listed([*SHOWN.values(), own])
    wanted[shared["id"]]["hits"] += shared["hits"]

    for target, source in (("new copy.db", FORMAT1 / "corpus.db"), ("fuzz-corpus.db", "new.db")):
        for _ in range(2):
            Path("source.db").write_bytes(Path(source).read_bytes())  # as yet unopened, for the old one
            assert fuzz("merge source.db --corpus", target).status == 0
            merged = everything(fuzz, target)
            merged[shared["id"]]["found"] = wanted[shared["id"]]["found"]  # either side's will do
            assert merged == wanted
        assert_whole(fuzz, target, but=shared["id"])


def test_a_campaign_takes_up_its_pending_failure(fuzz, old):
    flags = CAMPAIGNS["wrong value"].replace("--op ceil", "--op erf").replace("--cases 4", "--cases 1")
    (new,) = fuzz(f"run --json {flags} --seed 2").json["new_ids"]
    row = fuzz("show --no-extent --json", ID["pending"]).json
    assert (row["id"], row["status"], row["ops"], row["blame"]) == (new, "open", ["erf"], "exporter")
    assert set(everything(fuzz)) == set(SHOWN) - {ID["pending"]} | {new}


def test_a_campaign_knows_its_findings(fuzz, old):
    ran = fuzz(f"run --json --fail-on new {CAMPAIGNS['wrong value']}")
    assert (ran.status, ran.json["new_ids"], ran.json["known_bugs"]) == (0, [], 1)
    assert everything(fuzz)[ID["wrong value"]]["hits"] > SHOWN[ID["wrong value"]]["hits"]


def test_its_fixed_finding_comes_back_under_its_id(fuzz, old):
    Path("planted.py").write_text(Path("planted.py").read_text().replace('FIXED = ["atan"]', "FIXED = []"))
    assert fuzz(f"run --json {CAMPAIGNS['fixed']}").json["new_ids"] == [ID["fixed"]]
    assert everything(fuzz)[ID["fixed"]]["status"] == "regressed"


@pytest.mark.parametrize(
    "name", [name for name in (*CAMPAIGNS, *FACTS["checks"]) if name not in ("fixed", "regressed")]
)
def test_a_fault_that_is_found_again_gets_no_twin(fuzz, old, name):
    """Without triggers nothing is recognised early, so the fault is minimized anew and its id is worked out again."""
    with closing(sqlite3.connect(old)) as db, db:
        db.execute("delete from triggers")
    if name in CAMPAIGNS:
        fuzz(f"run {CAMPAIGNS[name]}")
    else:
        fuzz(f"check {FACTS['checks'][name]} --corpus", old)
    then, now = SHOWN[ID[name]], everything(fuzz)
    alike = ("verdict", "symptom", "ops", "backend")  # a campaign may also meet a real bug of the installed libraries
    assert [one for one, row in now.items() if one not in SHOWN and all(row[key] == then[key] for key in alike)] == []
    assert now[ID[name]]["hits"] > then["hits"]
    assert [now[ID[name]][key] for key in ("status", "note", "url")] == [then[key] for key in ("status", "note", "url")]
