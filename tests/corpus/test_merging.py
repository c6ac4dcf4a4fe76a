import shutil
import sqlite3
from pathlib import Path

from corpus.findings import Hit, Status
from corpus.store.corpus import Corpus
from tests.support import specimen


def shard(name, ops, pending=(), ignored=()):
    with Corpus(Path(name), create=True) as corpus:
        origin = corpus.begin(1, {}, {}, ())
        for op in ops:
            finding, _ = corpus.add(specimen(op, size=2000), origin)
            corpus.settle_pending(corpus.add_pending(specimen(op), origin), finding)
            corpus.record_hits(origin, {Hit(finding, 17, "float32"): 2})
            if op in ignored:
                corpus.update(finding, status=Status.IGNORED)
        for op in pending:
            corpus.add_pending(specimen(op), origin)


def test_shards_join_and_a_second_merge_changes_nothing(fuzz):
    shard("a.db", ["sin", "cos"], pending=["tan"])
    shard("b.db", ["cos", "tan"], pending=["abs"], ignored=["cos"])
    assert fuzz("merge a.db b.db").status == 0
    rows = [(*one["ops"], one["status"], one["hits"]) for one in fuzz("list --all --json").json]
    assert sorted(rows) == [("abs", "pending", 0), ("cos", "ignored", 4), ("sin", "open", 2), ("tan", "open", 2)]
    before = list(sqlite3.connect("fuzz-corpus.db").iterdump())
    assert fuzz("merge a.db b.db fuzz-corpus.db").status == 0
    assert list(sqlite3.connect("fuzz-corpus.db").iterdump()) == before


def test_nothing_is_written_if_a_source_is_no_corpus(fuzz):
    shard("a.db", ["sin"])
    Path("notes.txt").write_text("notes " * 100)
    assert (fuzz("merge a.db notes.txt").status, Path("fuzz-corpus.db").exists()) == (2, False)


def edit(name, **state):
    with Corpus(Path(name)) as corpus:
        corpus.update(corpus.findings()[0].id, **state)


def merged_both_ways(fuzz, one, other):
    states = []
    for target, source in ((one, other), (other, one)):
        shutil.copy(target, "merged.db")
        assert fuzz(f"merge {source} --corpus merged.db").status == 0
        (row,) = fuzz("list --all --json --corpus merged.db").json
        states.append((row["status"], row["note"], row["url"]))
    assert states[0] == states[1]
    return states[0]


def test_the_later_decision_wins_in_either_order(fuzz):
    shard("a.db", ["sin"])
    shutil.copy("a.db", "b.db")
    edit("a.db", status=Status.IGNORED, note="on purpose")
    edit("b.db", status=Status.FILED, note="it is not", url="https://example.com/1")
    assert merged_both_ways(fuzz, "a.db", "b.db") == ("filed", "it is not", "https://example.com/1")
    edit("a.db", status=Status.OPEN)
    assert merged_both_ways(fuzz, "a.db", "b.db")[0] == "open"


def test_a_regression_outlasts_its_fix_until_the_next_one(fuzz):
    shard("a.db", ["sin"])
    shutil.copy("a.db", "stale.db")
    edit("a.db", status=Status.FIXED)
    assert merged_both_ways(fuzz, "a.db", "stale.db")[0] == "fixed"
    shutil.copy("a.db", "copy.db")
    for name in ("copy.db", "fresh.db"):  # the second never heard of the fix
        shard(name, ["sin"])
        assert merged_both_ways(fuzz, "a.db", name)[0] == "regressed"
    fuzz("merge copy.db --corpus a.db")
    edit("a.db", status=Status.FIXED)
    assert merged_both_ways(fuzz, "a.db", "copy.db")[0] == "fixed"


def test_a_failure_that_waits_again_survives_a_merge(fuzz):
    shard("a.db", ["sin"], pending=["sin"])
    fuzz("merge a.db")
    assert sorted(row["status"] for row in fuzz("list --all --json").json) == ["open", "pending"]
