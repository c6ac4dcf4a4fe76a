"""The program type can gain a field without spoiling a stored finding."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from corpus.store.corpus import Corpus
from generators.program import codec
from generators.program import program as types
from oracles.cases import BadInput
from tests.support import specimen


@dataclass(frozen=True)
class Call(types.Call):
    remark: str = ""


@pytest.fixture
def path(tmp_path):
    """The release's findings, and one of today's."""
    path = Path(shutil.copy(Path(__file__).parent / "format1" / "corpus.db", tmp_path))
    with Corpus(path) as corpus:
        corpus.add(specimen("sinh"), corpus.begin(None, {}, {}, ()))
    return path


def programs(path):
    with Corpus(path) as corpus:
        return list(filter(None, (corpus.specimen(one.id).case.subject.program for one in corpus.findings())))


def test_every_program_loads_once_calls_have_another_field(path, monkeypatch):
    before = programs(path)
    monkeypatch.setattr(codec, "Call", Call)
    after = programs(path)
    assert all(type(call) is Call for program in after for call in program.calls)
    assert [program.digest for program in after] == [program.digest for program in before] != []


def test_the_field_counts_once_it_is_used():
    assert types.digest_of(Call("sin", "torch.sin", (), remark="x")) != types.digest_of(Call("sin", "torch.sin", ()))


@pytest.mark.parametrize("op", ["ceil", "sinh"], ids=["the release's", "today's"])
def test_a_changed_program_is_still_noticed(path, op):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("update specimens set specimen = replace(specimen, ?, 'torch.abs')", [f"torch.{op}"])
    with pytest.raises(BadInput, match="changed after it was stored"):
        programs(path)
