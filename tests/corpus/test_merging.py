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
