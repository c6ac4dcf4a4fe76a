"""What campaigns have tried and reached, so that the next one goes on from there. It only steers the search.

It is kept by lane, for one environment at a time: the last in which that lane has run.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from corpus.store.corpus import Corpus
from corpus.store.database import Row
from generators.program.codec import program_from_json, program_to_json
from generators.program.program import Program

T = TypeVar("T")
FacetCounts = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Example:
    program: Program
    places: tuple[str, ...]  # that it was among the first to reach


class Experience:
    def __init__(self, corpus: Corpus, lane: str, environment: str) -> None:
        self._corpus, self._key = corpus, {"lane": lane, "environment": environment}

    def sweeps(self) -> dict[str, FacetCounts]:
        """By op."""
        return dict(self._read("sweeps", "=", _sweep))

    def examples(self) -> list[Example]:
        return self._read("examples", "=", _example)

    def outdated_examples(self) -> list[Example]:
        return self._read("examples", "!=", _example)

    def record(self, sweeps: Mapping[str, FacetCounts], examples: Iterable[Example], tried: Iterable[Program]) -> None:
        """An outdated example goes once it has been `tried` again."""
        file = self._corpus.file
        with file.writing():
            for op, counts in sweeps.items():
                file.insert("sweeps", self._key | {"op": op, "counts": _packed(counts)}, "replace")
            for program in tried:
                sql = "delete from examples where lane = ? and environment != ? and digest = ?"
                file.execute(sql, *self._key.values(), program.digest)
            for example in examples:
                row = {"digest": example.program.digest, "places": json.dumps(example.places)}
                file.insert(
                    "examples", self._key | row | {"program": _packed(program_to_json(example.program))}, "replace"
                )

    def _read(self, table: str, relation: str, decode: Callable[[Row], T]) -> list[T]:
        sql = f"select * from {table} where lane = ? and environment {relation} ? order by rowid"
        stored = self._corpus.file.query(sql, *self._key.values())
        return list(self._corpus.sound_rows(stored, decode, f"one of the search's {table}"))


def _sweep(row: Row) -> tuple[str, FacetCounts]:
    counts = _unpacked(row["counts"]).items()
    return str(row["op"]), {facet: (abs(int(through)), abs(int(blocked))) for facet, (through, blocked) in counts}


def _example(row: Row) -> Example:
    return Example(program_from_json(_unpacked(row["program"])), tuple(map(str, json.loads(row["places"]))))


def _packed(data: object) -> bytes:
    return zlib.compress(json.dumps(data).encode(), 1)


def _unpacked(data: bytes) -> Row:
    unpacked: Row = json.loads(zlib.decompress(data))
    return unpacked
