import sys
from dataclasses import replace

import pytest

from corpus.output import upstream_notes
from oracles.results.blame import Blame
from oracles.results.failures import CodeLocation
from tests.support import X, call, program, specimen

SOURCE = """
def aten_pool(x, divisor=None, pad=0):
    # TODO: divisor is not applied yet
    # TODO: rename pad
    return x

def aten_other(x, divisor=None):
    return x  # TODO: nor is divisor here
"""
TESTS = """
OPS = (
    TorchLibOpInfo("pool", ops.aten_pool).xfail(reason="fixme: wrong with a divisor"),
    TorchLibOpInfo("other", ops.aten_other).skip(reason="slow"),
)
"""


@pytest.fixture
def notes_on(tmp_path, monkeypatch):
    """In a checkout of a library, with its tests beside it."""
    (tmp_path / "library").mkdir()
    for name, text in {"library/__init__.py": "", "library/ops.py": SOURCE, "tests/table.py": TESTS}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(upstream_notes._TEST_TABLES, "library", "tests/table.py")
    upstream_notes._parsed.cache_clear()

    def notes(file, **keywords):
        found = specimen(blame=Blame("exporter", translators=(CodeLocation("aten_pool", file, 2),)))
        found = replace(found, case=found.case.with_program(program([[1.0]], call("torch.pool", X, **keywords))))
        return [(note.line, note.text) for note in upstream_notes.upstream_notes(found)]

    return notes


def test_only_what_is_said_of_this_function_and_these_arguments_is_quoted(notes_on):
    in_the_tests = (3, "A test of it is skipped or fails: fixme: wrong with a divisor")
    assert notes_on("library/ops.py", divisor=2) == [(3, "TODO: divisor is not applied yet"), in_the_tests]
    assert notes_on("library/ops.py") == [in_the_tests]
    assert "library" not in sys.modules


def test_a_corpus_cannot_name_a_file_elsewhere(notes_on):
    assert all("TODO" not in text for _, text in notes_on("library/../library/ops.py", divisor=2))
