import sqlite3
from contextlib import closing

import pytest
from sqlite_utils import Database

from corpus.findings import Cell, Extent, Hit, Outcome, Outline, Status, Trigger
from corpus.store import database, schema
from corpus.store.corpus import Corpus
from generators.program.traits import Trait
from oracles.cases import BadInput
from oracles.results.failures import Symptom
from tests.support import specimen


@pytest.fixture
def corpus(tmp_path):
    with Corpus(tmp_path / "corpus.db", create=True) as opened:
        yield opened


@pytest.fixture
def origin(corpus):
    return corpus.begin(1, {}, {"torch": "1.0"}, ())


@pytest.mark.parametrize("size", [1, 5000])
def test_a_specimen_comes_back_as_it_was_stored(corpus, origin, size):
    finding, is_new = corpus.add(specimen(size=size), origin)
    assert is_new
    with Corpus(corpus.path) as reopened:
        assert reopened.specimen(finding) == specimen(size=size)
        assert reopened.versions(finding) == {"torch": "1.0"}


def test_hits_and_extent_widen_a_finding(corpus, origin):
    finding, _ = corpus.add(specimen(), origin)
    assert corpus.add(specimen(opset=12), origin) == (finding, False)
    for _ in range(2):
        corpus.record_hits(origin, {Hit(finding, 12, "float16"): 2})
    corpus.keep_extent(finding, Extent({9: False, 13: True}, {"float64": True, "int8": False}, {}))
    (row,) = corpus.findings()
    assert (row.hits, row.opsets, row.dtypes) == (4, (12, 13, 17), ("float32", "float16", "float64"))


def test_a_fixed_finding_loses_its_triggers_and_comes_back_as_regressed(corpus, origin):
    finding, _ = corpus.add(specimen(), origin)
    zeros = frozenset([("sin", Trait.ZEROS)])
    trigger = Trigger(Outline(("torchscript", "bug"), ("sin",), 17, zeros), zeros)
    corpus.add_triggers(finding, [trigger])
    assert corpus.triggers() == [(trigger, finding)]
    corpus.update(finding, status=Status.FIXED)
    assert corpus.triggers() == []
    assert corpus.add(specimen(), origin) == (finding, True)
    assert corpus.finding(finding).status == Status.REGRESSED


def test_the_id_of_a_pending_failure_leads_to_its_finding(corpus, origin):
    pending = corpus.add_pending(specimen(), origin)
    finding, _ = corpus.add(specimen(), origin)
    corpus.settle_pending(pending, finding)
    assert [one.id for one in corpus.findings()] == [corpus.finding(pending).id] == [finding]


def test_an_id_may_be_shortened_while_it_stays_unique(corpus, origin):
    ids = [corpus.add(specimen(traits=[f"keyword{i}="]), origin)[0] for i in range(17)]
    assert corpus.finding(ids[0][:6]).id == ids[0]
    shared = next(one[0] for one in ids if sum(other[0] == one[0] for other in ids) > 1)
    with pytest.raises(BadInput, match="ids start with"):
        corpus.finding(shared)
    for text in ("", "%", "' or 1 --"):
        with pytest.raises(BadInput, match="no finding"):
            corpus.finding(text)


def test_tallies_add_up_for_one_environment(corpus):
    key = Cell("torchscript", "onnxruntime", 17, "sin", "int32"), Outcome.GAP
    for _ in range(2):
        corpus.record_tallies("one", {key: 2})
    assert (corpus.tallies("one"), corpus.tallies("other")) == ({key: 4}, {})


def test_an_interrupted_write_leaves_nothing(corpus, origin):
    with pytest.raises(KeyboardInterrupt), corpus.writing():
        corpus.add(specimen(), origin)
        raise KeyboardInterrupt
    assert corpus.findings() == []


def test_a_tampered_program_is_refused(corpus, origin):
    finding, _ = corpus.add(specimen(), origin)
    with sqlite3.connect(corpus.path) as raw:
        raw.execute("update specimens set specimen = replace(specimen, 'torch.sin', 'torch.save')")
    with pytest.raises(BadInput, match="changed after it was stored"):
        corpus.specimen(finding)


def test_a_full_disk_is_named_and_loses_nothing(corpus, origin):
    corpus.add(specimen(), origin)
    corpus.file.query("pragma max_page_count = 1")  # SQLite raises this to the present size
    with pytest.raises(BadInput, match="full"):
        corpus.add(specimen("cos", size=500_000), origin)
    assert [finding.ops for finding in corpus.findings()] == [("sin",)]


def test_the_format_number_counts_the_migrations(corpus):
    assert len(schema.migrations.applied(Database(corpus.path))) == schema.FORMAT


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("create table notes (text)", "is not a corpus"),
        (f"pragma application_id = {schema.APPLICATION_ID}; pragma user_version = 99", "format 99"),
        ("x", "is not a corpus"),
        ("some text that is long enough to be mistaken for a header " * 9, "is not a corpus"),
    ],
)
def test_another_file_is_refused_and_left_as_it_is(tmp_path, sql, cause):
    path = tmp_path / "other.db"
    if sql.startswith(("create", "pragma")):
        sqlite3.connect(path).executescript(sql).connection.close()
    else:
        path.write_text(sql)
    before = path.read_bytes()
    with pytest.raises(BadInput, match=cause):
        Corpus(path, create=True)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_waiting_failures_of_one_op_have_a_row_each(corpus, origin):
    ids = {corpus.add_pending(one, origin) for one in (specimen(), specimen(size=2), specimen(opset=12), specimen())}
    assert len(ids) == len(corpus.findings()) == 3


def test_a_regression_takes_the_title_of_its_new_case(corpus, origin):
    def raising(op):
        return specimen(op, symptom=Symptom.EXPORT_ERROR, mismatch=None)

    finding, _ = corpus.add(raising("sin"), origin)
    corpus.update(finding, status=Status.FIXED)
    assert corpus.add(raising("cos"), origin) == (finding, True)
    assert corpus.finding(finding).title.startswith("torch.cos")


def test_the_wait_for_a_lock_is_announced_and_can_be_interrupted(corpus, origin, monkeypatch):
    def interrupt(text):
        raise KeyboardInterrupt(text)

    monkeypatch.setattr(database, "_ANNOUNCE_SECONDS", 0)
    monkeypatch.setattr(database.log, "warning", interrupt)
    with closing(sqlite3.connect(corpus.path)) as other:
        other.execute("begin immediate")
        with pytest.raises(KeyboardInterrupt, match="another program has locked"):
            corpus.add(specimen(), origin)
    assert corpus.add(specimen(), origin)[1]
