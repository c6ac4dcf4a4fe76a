"""One bad row spoils one row."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from corpus.store import database
from corpus.store.corpus import Corpus
from tests.support import specimen

RUN = "run --opset 17 --backend onnxruntime --op sin --dtype float32 --max-nodes 1 --cases 1 --seed 1 --workers 1"


@pytest.fixture
def ids(fuzz):
    with Corpus(Path("fuzz-corpus.db"), create=True) as corpus:
        origin = corpus.begin(1, {}, {}, ())
        return [corpus.add(specimen(op), origin)[0] for op in ("sin", "cos")]


def damage(sql, finding):
    with closing(sqlite3.connect("fuzz-corpus.db", isolation_level=None)) as raw:
        raw.execute(f"{sql} where id = ?", [finding])


@pytest.mark.parametrize(
    "sql",
    [
        "update findings set status = 'lost'",
        "update findings set ops = '{'",
        "update findings set title = null",
        "update findings set opset = 'x'",
        "update specimens set specimen = '{'",
        "update specimens set specimen = x'ff'",
        "delete from specimens",
    ],
)
def test_a_damaged_finding_is_named_and_the_other_is_merged(fuzz, ids, sql):
    damage(sql, ids[0])
    assert ids[1] in fuzz("list").out
    shown = fuzz("show", ids[0])
    assert (shown.status, f"{ids[0]} is damaged" in shown.err) == (2, True)
    assert f"{ids[0]} is damaged" in fuzz("merge fuzz-corpus.db --corpus other.db").err
    assert [row["id"] for row in fuzz("list --json --corpus other.db").json] == [ids[1]]


def test_the_page_and_a_campaign_go_on_without_it(fuzz, ids):
    damage("update specimens set specimen = '{'", ids[0])
    assert ids[0] in fuzz("report --html --workers 1").err
    assert ids[1] in Path("reports/index.html").read_text()
    damage("update findings set status = 'pending'", ids[0])
    ran = fuzz(RUN)
    assert (ran.status, ids[0] in ran.err) == (0, True)
    assert fuzz("triage", ids[0], "ignored").status == 0
    assert fuzz(RUN).err.count("damaged") == 0


def test_a_stored_id_is_no_path(fuzz, ids):
    for table in ("findings", "specimens"):
        damage(f"update {table} set id = '../victim'", ids[0])
    assert "../victim is damaged" in fuzz("report --workers 1").err
    assert not Path("victim").exists()
    assert Path("reports", ids[1], "repro.py").exists()


def test_a_read_only_corpus_is_reported_and_refuses_a_campaign(fuzz, ids, monkeypatch):
    def read_only(path):  # a file's mode would not stop root
        return sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True, isolation_level=None)

    monkeypatch.setattr(database, "_connect", read_only)
    assert fuzz("report --workers 1", ids[0]).status == 0
    assert "not recorded" in fuzz("replay --workers 1").err
    ran = fuzz(RUN)
    assert (ran.status, "read-only" in ran.err) == (2, True)


def test_a_git_lfs_pointer_is_named(fuzz):
    Path("fuzz-corpus.db").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    assert "git lfs pull" in fuzz("list").err
