"""Joins one corpus into another. Their order matters for no id, cause or status, and doing it again changes nothing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from corpus import identity
from corpus.findings import Finding, Status
from corpus.store import changes, codec, rows
from corpus.store.changes import Change
from corpus.store.corpus import Corpus, blobs_of
from corpus.store.database import Row
from corpus.store.rows import Damaged
from oracles.cases import OnnxFile, Subject

_OF_THE_SEARCH = ("tallies", "sweeps", "examples")
_SIGHTINGS = """
    select id, started from campaigns
    where id in (select campaign from hits where finding = ?1 union select campaign from findings where id = ?1)
"""


@dataclass(frozen=True)
class _Side:
    """What one corpus knows of a finding."""

    status: Status
    changes: list[Change]
    sightings: Mapping[str, str]  # the campaigns that met it, and when each started

    @classmethod
    def of(cls, corpus: Corpus, finding: Finding) -> "_Side":
        sightings = {row["id"]: str(row["started"]) for row in corpus.file.query(_SIGHTINGS, finding.id)}
        return cls(finding.status, corpus.history_of_state(finding), sightings)


def merge(target: Corpus, source: Corpus) -> int:
    """Returns how many findings are new to the target. A damaged one is left out."""
    with target.writing():
        before = {finding.id: finding for finding in target.findings()}
        homes: dict[str, str] = {}  # by the id in the source
        for theirs in source.findings():
            if source.sound_specimen(theirs.id) and (home := _home(target, source, theirs)):
                homes[theirs.id] = home
                _join(target, source, before.get(home), theirs, home)
        _copy_the_rest(target, source, homes)
        for row in target.file.query("select id from findings join aliases using (id) where status = 'pending'"):
            target.remove(row["id"])  # pending on one side, and triaged on the other
        successors = _succeed_earlier_findings(target)
        return sum(finding.id not in before and finding.id not in successors for finding in target.findings())


def _succeed_earlier_findings(target: Corpus) -> set[str]:
    """The two sides may know one failure by the ids of two releases. Returns the ids that have taken over."""
    if not target.file.query("select id from findings where scheme < ? limit 1", identity.SCHEME):
        return set()
    sql = "select id from findings where scheme = ? and status != ? order by id"
    return {
        row["id"]
        for row in target.file.query(sql, identity.SCHEME, Status.PENDING)
        if target.is_sound(row["id"])
        for kept in target.kept(row["id"])
        if target.succeed_earlier_findings(row["id"], kept.specimen)
    }


def _home(target: Corpus, source: Corpus, finding: Finding) -> str | None:
    """Its own id, unless the target has that for another script of the same name."""
    try:
        script = source.script(finding.id)
        if script is None:
            return finding.id
        with rows.reading(f"finding {finding.id}"):
            signature = json.loads(_rows(target, source, "findings", finding.id)[0]["signature"])
            return target.home_of(signature, script) if script.parts[0] in signature else finding.id
    except Damaged as damage:
        source.warn_once(damage)
        return None


def _join(target: Corpus, source: Corpus, ours: Finding | None, theirs: Finding, home: str) -> None:
    if Status.PENDING in (theirs.status, ours and ours.status):  # it has no history
        if ours is None or not target.is_sound(home):
            _copy_case(target, source, theirs.id, home)
        return
    sides = [_Side.of(source, theirs), *([_Side.of(target, ours)] if ours else [])]
    history = [*target.changes(home), *(change for side in sides for change in side.changes)]
    history += _regression_between(sides, history)
    state = changes.state_after(history)
    # The case that was fixed may well pass by now.
    is_back = ours is not None and ours.status != state["status"] == Status.REGRESSED and theirs.status.is_live
    if ours is None or is_back or not target.is_sound(home):
        _copy_case(target, source, theirs.id, home)
    elif state["status"] != Status.REGRESSED or theirs.status == Status.REGRESSED:
        _offer_cases(target, source, theirs.id, home)
    target.adopt_history(home, history)


def _offer_cases(target: Corpus, source: Corpus, finding: str, home: str) -> None:
    """A case that names a file of the user's is left out: its path is from the source's folder."""
    offered = [kept for kept in source.kept(finding) if not _names_a_file(kept.specimen.case.subject)]
    target.offer_specimens(home, offered)
    (row,) = _rows(target, source, "findings", finding)
    target.file.execute("update findings set scheme = max(scheme, ?) where id = ?", row["scheme"], home)


def _names_a_file(subject: Subject) -> bool:
    return bool(subject.script) or (isinstance(subject, OnnxFile) and bool(subject.path))


def _regression_between(sides: list[_Side], history: list[Change]) -> list[Change]:
    """A shard that does not know of a fix cannot call the bug regressed when it meets it afterwards."""
    if changes.state_after(history)["status"] != Status.FIXED:
        return []
    fixed = changes.last_change(history, "status")
    known = {campaign for side in sides if side.status == Status.FIXED for campaign in side.sightings}
    unknown = [started for side in sides for campaign, started in side.sightings.items() if campaign not in known]
    return [Change(max(unknown), "status", Status.REGRESSED)] if unknown and max(unknown) > fixed else []


def _copy_case(target: Corpus, source: Corpus, finding: str, home: str) -> None:
    (row,), (case,) = (_rows(target, source, table, finding) for table in ("findings", "specimens"))
    text = json.dumps(codec.moved(json.loads(case["specimen"]), source.folder, target.folder))
    target.file.insert("findings", row | {"id": home}, "replace")
    target.file.insert("specimens", {"id": home, "specimen": text}, "replace")
    for address in blobs_of(text):
        for blob in _rows(target, source, "blobs", address):
            target.file.insert("blobs", blob, "replace")
    target.file.execute("delete from spares where finding = ?", home)
    if spares := source.spares(finding):
        target.offer_specimens(home, spares)


def _copy_the_rest(target: Corpus, source: Corpus, homes: Mapping[str, str]) -> None:
    for table in ("environments", "campaigns", "aliases", "triggers", "replays", "hits", "bisections", *_OF_THE_SEARCH):
        for row in _rows(target, source, table):
            if "finding" in row:
                if row["finding"] not in homes:
                    continue
                row["finding"] = homes[row["finding"]]
            if target.file.insert(table, row):
                continue
            if "count" in row:
                _keep_the_larger_count(target, table, row)
            elif table == "bisections":
                _keep_the_later_bisection(target, row)


def _keep_the_later_bisection(target: Corpus, row: Row) -> None:
    sql = "delete from bisections where finding = ? and package = ? and time < ?"
    target.file.execute(sql, row["finding"], row["package"], row["time"])
    target.file.insert("bisections", row)


def _keep_the_larger_count(target: Corpus, table: str, row: Row) -> None:
    """Hits are kept by campaign, so the same row on both sides is the same count. Tallies only steer the search."""
    count = row.pop("count")
    matches = " and ".join(f"{column} = ?" for column in row)
    target.file.execute(f"update {table} set count = max(count, ?) where {matches}", count, *row.values())


def _rows(target: Corpus, source: Corpus, table: str, key: str | None = None) -> list[Row]:
    """The source's, with the target's columns: no name from someone else's file goes into a statement."""
    columns = ", ".join(f"[{row['name']}]" for row in target.file.query(f"pragma table_info({table})"))
    if key is None:
        return source.file.query(f"select {columns} from {table}")
    return source.file.query(f"select {columns} from {table} where id = ?", key)
