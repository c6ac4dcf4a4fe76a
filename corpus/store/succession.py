"""A finding that an earlier release blamed in another way gives way to today's, and its id lives on as an alias."""

import json

from corpus import identity
from corpus.findings import Specimen, Status
from corpus.store.database import CorpusFile


def candidates(file: CorpusFile, specimen: Specimen) -> list[str]:
    """The findings of an earlier scheme that may be of the same failure."""
    sql = "select id from findings where scheme < ? and verdict = ? and symptom = ? and ops = ? and status != ?"
    facts = specimen.failure.verdict, specimen.failure.symptom, json.dumps(specimen.ops)
    return [row["id"] for row in file.query(f"{sql} order by id", identity.SCHEME, *facts, Status.PENDING)]


def hand_over(file: CorpusFile, old: str, new: str) -> None:
    """All that is known of the old one, but its case and its status."""
    for table in ("aliases", "triggers", "hits", "replays", "bisections"):
        file.execute(f"update or ignore {table} set finding = ? where finding = ?", new, old)
        file.execute(f"delete from {table} where finding = ?", old)
    file.insert("aliases", {"id": old, "finding": new}, "replace")
    first_found = "select min(found) from findings where id in (?1, ?2)"
    file.execute(f"update findings set found = ({first_found}) where id = ?1", new, old)
