"""The corpus: findings, how often each was hit, and the campaigns that found them."""

import json
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from corpus import identity
from corpus.findings import Cell, Extent, Finding, Hit, Outcome, Specimen, Status, Trigger, Versions
from corpus.output import titles
from corpus.store import codec, database, merging
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.results.failures import Symptom, Verdict

_LISTING = """
    select findings.*, coalesce(sum(count), 0) as hits,
        json_group_array(distinct hits.opset) as hit_opsets, json_group_array(distinct dtype) as hit_dtypes
    from findings left join hits on finding = id where ?1 is null or id = ?1 group by id
"""
_BY_ANY_ID = "select id, status from findings where id = coalesce((select finding from aliases where id = ?1), ?1)"


@dataclass(frozen=True)
class Origin:
    """The command that is adding to the corpus."""

    campaign: str
    environment: str
    plugins: tuple[str, ...]  # file names


class Corpus:
    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        self._db = database.open_database(path, create)

    def __enter__(self) -> "Corpus":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def writing(self) -> AbstractContextManager[None]:
        """What is written inside is kept whole or not at all."""
        return database.writing(self._db, self.path)

    # Reading

    def findings(self) -> list[Finding]:
        """Bugs first, and among them crashes and silent wrong results."""
        order = {name: rank for rank, name in enumerate([*Verdict, *Symptom])}
        found = map(_finding, self._query(_LISTING, None))
        return sorted(found, key=lambda one: (order[one.verdict], order[one.symptom], one.title, one.id))

    def finding(self, prefix: str) -> Finding:
        """By its id, an earlier id, or a unique prefix of either."""
        finding = self.id_for(prefix)
        if finding is None:
            raise BadInput(f"no finding has the id {prefix!r}: see `fuzz list --all`")
        return _finding(self._query(_LISTING.replace("?1 is null or ", ""), finding)[0])

    def id_for(self, prefix: str) -> str | None:
        matches = self._query(
            "select id from findings where id >= ?1 and id < ?1 || 'g'"
            " union select finding from aliases where id >= ?1 and id < ?1 || 'g'",
            prefix.lower(),
        )
        if not matches or not prefix:
            return None
        if len(matches) > 1:
            some = ", ".join(match["id"] for match in matches[:5])
            raise BadInput(f"{len(matches)} ids start with {prefix!r}: {some}{', …' if len(matches) > 5 else ''}")
        return str(matches[0]["id"])

    def confirmed_bug(self, prefix: str) -> Finding:
        finding = self.finding(prefix)
        if finding.verdict != Verdict.BUG or finding.status == Status.PENDING:
            state = "still pending" if finding.verdict == Verdict.BUG else f"of the verdict {finding.verdict}"
            raise BadInput(f"finding {finding.id} is {state}, and not a confirmed bug")
        return finding

    def specimen(self, finding: str) -> Specimen:
        try:
            (row,) = self._query("select specimen from specimens where id = ?", finding)
            return codec.specimen_from_json(json.loads(row["specimen"]), _Blobs(self))
        except (InvalidProgram, KeyError, TypeError, ValueError, AttributeError) as error:
            raise BadInput(f"finding {finding} is damaged: {error}") from error

    def versions(self, finding: str) -> Versions:
        """Of the libraries with which the finding was last seen to fail."""
        sql = "select versions from environments join findings on environment = environments.id where findings.id = ?"
        return json.loads(self._query(sql, finding)[0]["versions"])

    def environments(self) -> dict[str, Versions]:
        return {row["id"]: json.loads(row["versions"]) for row in self._query("select * from environments")}

    def extent(self, finding: str) -> Extent | None:
        text = self._query("select extent from findings where id = ?", finding)[0]["extent"]
        return codec.extent_from_json(json.loads(text)) if text else None

    def history(self, finding: str) -> list[dict[str, Any]]:
        rows = self._query(
            "select time, result, message, versions from replays join environments on environment = id"
            " where finding = ? order by time",
            finding,
        )
        return [row | {"versions": json.loads(row["versions"])} for row in rows]

    def triggers(self) -> list[tuple[Trigger, str]]:
        """Not those of fixed findings: a failure that looks like one of them has to prove that it is back."""
        sql = "select trigger, finding from triggers join findings on finding = id where status != ? order by 2, 1"
        rows = self._query(sql, Status.FIXED)
        stored = [(codec.trigger_from_json(json.loads(row["trigger"])), row["finding"]) for row in rows]
        return [(trigger, finding) for trigger, finding in stored if trigger]

    def tallies(self, environment: str) -> Counter[tuple[Cell, Outcome]]:
        rows = self._query("select * from tallies where environment = ?", environment)
        return Counter(
            {(Cell(*(row[key] for key in Cell._fields)), Outcome(row["outcome"])): row["count"] for row in rows}
        )

    def blob(self, address: str) -> bytes:
        rows = self._query("select data from blobs where id = ?", address)
        if not rows:
            raise KeyError(address)
        return bytes(rows[0]["data"])

    # Writing

    def begin(self, seed: int | None, options: Mapping[str, Any], versions: Versions, plugins: Sequence[str]) -> Origin:
        names = tuple(Path(plugin).name for plugin in plugins)
        with self.writing():
            origin = Origin(uuid.uuid4().hex[:16], self.environment(versions), names)
            row = {"id": origin.campaign, "started": _now(), "seed": seed, "options": json.dumps(options)}
            self._insert("campaigns", row | {"environment": origin.environment, "seconds": 0.0, "cases": 0})
        return origin

    def environment(self, versions: Versions) -> str:
        text = json.dumps(versions, sort_keys=True)
        with self.writing():
            self._insert("environments", {"id": identity.short_id((text,)), "versions": text})
        return identity.short_id((text,))

    def add(self, specimen: Specimen, origin: Origin) -> tuple[str, bool]:
        """The finding's id, and whether it is news: not in the corpus before, or back after a fix."""
        signature = identity.signature(specimen)
        with self.writing():
            known = self._query(_BY_ANY_ID, identity.short_id(signature)) or self._variants(signature)
            finding = known[0]["id"] if known else identity.short_id(signature)
            is_back = bool(known) and known[0]["status"] == Status.FIXED
            if not known:
                self._store(finding, signature, specimen, origin, Status.OPEN)
            elif is_back:  # the stored case may well pass by now
                self._store_specimen(finding, specimen)
                self.update(finding, status=Status.REGRESSED, environment=origin.environment, extent=None)
        return finding, is_back or not known

    def add_triggers(self, finding: str, triggers: Iterable[Trigger]) -> None:
        with self.writing():
            for trigger in triggers:
                self._insert("triggers", {"finding": finding, "trigger": json.dumps(codec.trigger_to_json(trigger))})

    def add_pending(self, specimen: Specimen, origin: Origin) -> str:
        signature = identity.pending_signature(specimen.case, specimen.failure, specimen.traits)
        finding = identity.short_id(signature)
        with self.writing():
            self._store(finding, signature, specimen, origin, Status.PENDING)
        return finding

    def settle_pending(self, pending: str, finding: str = "") -> None:
        """Drop a pending failure that has been triaged. If it led to a finding, its id lives on as an alias."""
        with self.writing():
            self._db.execute("delete from findings where id = ?", [pending])
            self._db.execute("delete from specimens where id = ?", [pending])
            if finding:
                self._insert("aliases", {"id": pending, "finding": finding})

    def update(self, finding: str, **columns: str | None) -> None:
        with self.writing():
            self._db.table("findings").update(finding, columns)

    def saw_again(self, finding: str, environment: str) -> None:
        """With other versions of the libraries, its extent has to be worked out anew."""
        with self.writing():
            sql = "update findings set environment = ?2, extent = null where id = ?1 and environment != ?2"
            self._db.execute(sql, [finding, environment])

    def keep_extent(self, finding: str, extent: Extent) -> None:
        self.update(finding, extent=json.dumps(asdict(extent)))

    def record_replay(self, finding: str, environment: str, result: str, message: str) -> None:
        with self.writing():
            row = {"finding": finding, "environment": environment, "time": _now(), "result": result, "message": message}
            self._insert("replays", row, "replace")

    def record_hits(self, origin: Origin, hits: Mapping[Hit, int]) -> None:
        self._count("hits", [(hit.finding, origin.campaign, hit.opset, hit.dtype, n) for hit, n in hits.items()])

    def record_tallies(self, environment: str, tallies: Mapping[tuple[Cell, Outcome], int]) -> None:
        self._count("tallies", [(environment, *cell, outcome, n) for (cell, outcome), n in tallies.items()])

    def record_progress(self, origin: Origin, seconds: float, cases: int) -> None:
        with self.writing():
            self._db.execute(
                "update campaigns set seconds = ?, cases = ? where id = ?", [seconds, cases, origin.campaign]
            )

    def merge(self, source: Path) -> None:
        if source.samefile(self.path):
            return
        with database.explaining(source):
            self._db.execute(f"attach database ? as {merging.SOURCE}", [str(source.absolute())])
        try:
            with self.writing():
                merging.merge_attached(self._db)
        finally:
            self._db.execute(f"detach database {merging.SOURCE}")

    def _store(
        self, finding: str, signature: Sequence[str], specimen: Specimen, origin: Origin, status: Status
    ) -> None:
        case, failure = specimen.case, specimen.failure
        row = {
            "id": finding,
            "signature": json.dumps(signature),
            "scheme": identity.SCHEME,
            "title": titles.title(specimen),
            "pattern": titles.group_title(specimen),
            "verdict": failure.verdict,
            "symptom": failure.symptom,
            "blame": specimen.blame.project,
            "exporter": case.exporter or None,
            "backend": failure.backend or None,
            "depth": failure.depth,
            "opset": case.opset,
            "dtypes": json.dumps(specimen.dtypes),
            "ops": json.dumps(specimen.ops),
            "nodes": len(specimen.ops),
            "rate": specimen.rate,
            "plugins": json.dumps(origin.plugins),
            "status": status,
            "note": "",
            "url": "",
            "found": _now(),
            "campaign": origin.campaign,
            "environment": origin.environment,
        }
        if self._insert("findings", row):
            self._store_specimen(finding, specimen)

    def _variants(self, signature: tuple[str, ...]) -> list[dict[str, Any]]:
        if not (stem := identity.stem(signature)):
            return []
        start = json.dumps(stem).removesuffix("]") + ", "
        sql = "select id, status, signature from findings where signature > ?1 and signature < ?1 || '~' order by found"
        rows = [row for row in self._query(sql, start) if row["status"] != Status.FIXED]
        return [row for row in rows if identity.is_variant(signature, json.loads(row["signature"]))]

    def _store_specimen(self, finding: str, specimen: Specimen) -> None:
        blobs: dict[str, bytes] = {}
        text = json.dumps(codec.specimen_to_json(specimen, blobs))
        self._insert("specimens", {"id": finding, "specimen": text}, "replace")
        for address, data in blobs.items():
            self._insert("blobs", {"id": address, "data": data})

    def _insert(self, table: str, row: Mapping[str, Any], on_conflict: str = "ignore") -> bool:
        # `Table.insert` reads the schema anew for each row, which would be most of a campaign's time in the corpus.
        sql = f"insert or {on_conflict} into {table} ({', '.join(row)}) values ({', '.join('?' * len(row))})"
        return bool(self._db.execute(sql, list(row.values())).rowcount)

    def _count(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            with self.writing():
                sql = f"insert into {table} values ({marks}) on conflict do update set count = count + excluded.count"
                self._db.conn.executemany(sql, rows)

    def _query(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        with database.explaining(self.path):
            cursor = self._db.execute(sql, parameters)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]


class _Blobs(Mapping[str, bytes]):
    """Reads only the blobs that are asked for."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus

    def __getitem__(self, address: str) -> bytes:
        return self._corpus.blob(address)

    def __iter__(self) -> Iterator[str]:
        return (row["id"] for row in self._corpus._query("select id from blobs"))

    def __len__(self) -> int:
        return int(self._corpus._query("select count(*) as n from blobs")[0]["n"])


def _finding(row: dict[str, Any]) -> Finding:
    opsets = {row["opset"], *filter(None, json.loads(row["hit_opsets"]))}
    dtypes = [*json.loads(row["dtypes"]), *sorted(filter(None, json.loads(row["hit_dtypes"])))]
    if row["extent"]:
        extent = codec.extent_from_json(json.loads(row["extent"]))
        opsets |= {opset for opset, fails in extent.opsets.items() if fails}
        dtypes += [dtype for dtype, fails in extent.dtypes.items() if fails]
    plain = ("id", "title", "blame", "exporter", "backend", "nodes", "hits", "pattern", "depth", "rate", "found")
    return Finding(
        **{key: row[key] for key in (*plain, "note", "url")},
        verdict=Verdict(row["verdict"]),
        symptom=Symptom(row["symptom"]),
        status=Status(row["status"]),
        opsets=tuple(sorted(opsets)),
        dtypes=tuple(dict.fromkeys(dtypes)),
        ops=tuple(json.loads(row["ops"])),
        plugins=tuple(json.loads(row["plugins"])),
        group="g" + identity.short_id((row["pattern"],))[:5],
    )


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
