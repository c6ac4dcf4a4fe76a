"""The reading half of a corpus."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from corpus import causes, identity
from corpus.findings import Bisection, Cell, Extent, Finding, Outcome, Specimen, Status, Trigger, Versions
from corpus.scripts import ScriptFile
from corpus.store import codec, rows
from corpus.store.changes import Change
from corpus.store.database import CorpusFile, Row
from corpus.store.rows import Damaged
from corpus.store.spares import Kept
from oracles.cases import BadInput
from oracles.results.failures import Symptom, Verdict

T = TypeVar("T")

_LISTING = """
    select findings.*, total(count) as hits,
        group_concat(distinct cast(hits.opset as integer)) as hit_opsets, group_concat(distinct dtype) as hit_dtypes
    from findings left join hits on finding = id {} group by id
"""

log = logging.getLogger(__name__)


class CorpusReader:
    """What reads many rows names a damaged one in the log, and skips it. What reads one finding raises `Damaged`."""

    def __init__(self, path: Path, create: bool = False, as_copy: bool = False) -> None:
        self.path, self.folder = path, path.absolute().parent
        self.file = CorpusFile(path, create, as_copy)
        self._warnings: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.file.close()

    def warn_once(self, problem: object) -> None:
        if (text := f"{self.path}: {problem}") not in self._warnings:
            self._warnings.add(text)
            log.warning(text)

    def findings(self) -> list[Finding]:
        """Bugs first, in the order of their impact."""
        order = {name: rank for rank, name in enumerate([*Verdict, *Symptom])}
        found = self.sound_rows(self.file.query(_LISTING.format("")), self._finding, "finding {id}")
        return sorted(
            found, key=lambda one: (order[one.verdict], -one.impact_points, order[one.symptom], one.title, one.id)
        )

    def finding(self, prefix: str) -> Finding:
        """By its id, an earlier id, or a unique prefix of either. A cause's id gives its leading finding."""
        if causes.is_an_id(prefix):
            return self.named(prefix)[0]
        finding = self.id_for(prefix)
        if finding is None:
            raise BadInput(f"no finding has the id {prefix!r}: see `fuzz list --all`")
        with rows.reading(f"finding {finding}"):
            return self._finding(self.file.query(_LISTING.format("where id = ?"), finding)[0])

    def named(self, name: str) -> tuple[Finding, ...]:
        """One finding, or all those of a cause with the leading one first."""
        return causes.named(name, self.findings()).findings if causes.is_an_id(name) else (self.finding(name),)

    def id_for(self, prefix: str) -> str | None:
        """Also that of a damaged finding."""
        matches = self.file.query("select id from findings where id = ?", prefix) or self.file.query(
            "select id from findings where id >= ?1 and id < ?1 || 'g' union select finding from aliases"
            " join findings on findings.id = finding where aliases.id >= ?1 and aliases.id < ?1 || 'g'",
            prefix.lower(),
        )
        if not matches or not prefix:
            return None
        if len(matches) > 1:
            some = ", ".join(match["id"] for match in matches[:5])
            raise BadInput(f"{len(matches)} ids start with {prefix!r}: {some}{', …' if len(matches) > 5 else ''}")
        return str(matches[0]["id"])

    def aliases(self) -> dict[str, str]:
        """The finding that each earlier id leads to."""
        return {str(row["id"]): str(row["finding"]) for row in self.file.query("select * from aliases")}

    def pending_ids(self) -> set[str]:
        return {row["id"] for row in self.file.query("select id from findings where status = ?", Status.PENDING)}

    def confirmed_bug(self, prefix: str) -> Finding:
        finding = self.finding(prefix)
        if finding.verdict != Verdict.BUG or finding.status == Status.PENDING:
            state = "still pending" if finding.verdict == Verdict.BUG else f"of the verdict {finding.verdict}"
            raise BadInput(f"finding {finding.id} is {state}, and not a confirmed bug")
        return finding

    def specimen(self, finding: str) -> Specimen:
        with rows.reading(f"finding {finding}"):
            return rows.specimen_from(self._specimen_text(finding), _Blobs(self.file))

    def sound_specimen(self, finding: str) -> Specimen | None:
        """For a command that goes on without a damaged one."""
        try:
            return self.specimen(finding)
        except Damaged as damage:
            self.warn_once(damage)
            return None

    def kept(self, finding: str) -> list[Kept]:
        """Its leading specimen, and then the spare ones."""
        specimen = self.specimen(finding)
        (row,) = self.file.query("select plugins, environment from findings where id = ?", finding)
        return [Kept(specimen, tuple(json.loads(row["plugins"])), row["environment"]), *self.spares(finding)]

    def spares(self, finding: str) -> list[Kept]:
        """Further cases of it, with other spellings or dtypes, or from the other exporter."""

        def spare(row: Row) -> Kept:
            specimen = rows.specimen_from(row["specimen"], _Blobs(self.file))
            return rows.checked(Kept(specimen, tuple(json.loads(row["plugins"])), row["environment"]))

        stored = self.file.query("select * from spares where finding = ? order by place", finding)
        return list(self.sound_rows(stored, spare, "a spare case of {finding}"))

    def is_sound(self, finding: str) -> bool:
        try:
            self.specimen(self.finding(finding).id)
        except Damaged:
            return False
        return True

    def script(self, finding: str) -> ScriptFile | None:
        """The user's script that it comes from, as that was when it was stored."""
        with rows.reading(f"finding {finding}"):
            return codec.script_from_json(json.loads(self._specimen_text(finding)), self.folder)

    def versions(self, finding: str) -> Versions:
        """Of the libraries with which the finding was last seen to fail."""
        sql = "select environments.* from environments join findings on environment = environments.id"
        return next(iter(self._environments(f"{sql} where findings.id = ?", finding).values()), {})

    def environments(self) -> dict[str, Versions]:
        return self._environments("select * from environments")

    def extent(self, finding: str) -> Extent | None:
        return self._extent(self.file.query("select id, extent from findings where id = ?", finding)[0])

    def history(self, finding: str) -> list[dict[str, Any]]:
        def entry(row: Row) -> dict[str, Any]:
            texts = {key: str(row[key]) for key in ("time", "result", "message")}
            return texts | {"versions": rows.versions_from(row["versions"])}

        sql = "select * from replays join environments on environment = id where finding = ? order by time"
        return list(self.sound_rows(self.file.query(sql, finding), entry, "a replay of {finding}"))

    def changes(self, finding: str) -> list[Change]:
        def change(row: Row) -> Change:
            value = Status(row["value"]) if row["field"] == "status" else str(row["value"])
            return Change(str(row["time"]), row["field"], value)

        stored = self.file.query("select * from changes where finding = ?", finding)
        return list(self.sound_rows(stored, change, "a change to {finding}"))

    def triggers(self) -> list[tuple[Trigger, str]]:
        """Not those of fixed or damaged findings: a failure that looks like one of them has to prove what it is."""

        def pair(row: Row) -> tuple[Trigger | None, str]:
            return codec.trigger_from_json(json.loads(row["trigger"])), row["finding"]

        there = {finding.id for finding in self.findings() if finding.status != Status.FIXED}
        stored = [row for row in self.file.query("select * from triggers order by 1, 2") if row["finding"] in there]
        return [(one, finding) for one, finding in self.sound_rows(stored, pair, "a trigger of {finding}") if one]

    def tallies(self, environment: str) -> Counter[tuple[Cell, Outcome]]:
        def tally(row: Row) -> tuple[tuple[Cell, Outcome], int]:
            cell = Cell(
                str(row["exporter"]), str(row["backends"]), int(row["opset"]), str(row["op"]), str(row["dtype"])
            )
            return (cell, Outcome(row["outcome"])), max(int(row["count"]), 0)

        stored = self.file.query("select * from tallies where environment = ?", environment)
        return Counter(dict(self.sound_rows(stored, tally, "a tally")))

    def home_of(self, signature: Sequence[str], script: ScriptFile | None) -> str:
        """The id that a finding has here, or would get.

        Where the cause is a whole script, the signature holds its file's name, which another script may have too.
        """
        plain = identity.short_id(tuple(signature))
        if script is None or script.parts[0] not in signature:
            return plain
        namesakes = {}
        for row in self.file.query("select id from findings where signature = ?", json.dumps(signature)):
            with suppress(Damaged):
                namesakes[row["id"]] = self.script(row["id"]) or script
        by_folders = (identity.short_id((*signature, *script.parts[1:end])) for end in range(1, len(script.parts) + 1))
        free = (one for one in by_folders if one not in namesakes)
        return script.which_of(namesakes) or next(free, identity.short_id((*signature, script.digest)))

    def sound_rows(self, stored: Iterable[Row], decode: Callable[[Row], T], what: str) -> Iterator[T]:
        for row in stored:
            try:
                with rows.reading(what.format_map(row)):
                    decoded = decode(row)
            except Damaged as damage:
                self.warn_once(damage)
            else:
                yield decoded

    def _finding(self, row: Row) -> Finding:
        finding = rows.finding_from(row, self._extent(row), self._bisections(row["id"]))
        try:
            with rows.reading(f"finding {finding.id}"):
                data = codec.without_a_model(json.loads(self._specimen_text(finding.id)))
                return rows.interpreted(finding, codec.specimen_from_json(data, _Blobs(self.file)))
        except Damaged:  # what asks for its specimen says so
            return rows.interpreted(finding, None)

    def _extent(self, row: Row) -> Extent | None:
        def extent(row: Row) -> Extent:
            return codec.extent_from_json(json.loads(row["extent"]))

        return next(self.sound_rows([row], extent, "the extent of {id}"), None) if row["extent"] else None

    def _bisections(self, finding: str) -> tuple[Bisection, ...]:
        def bisection(row: Row) -> Bisection:
            skipped = tuple(json.loads(row["skipped"]))
            return rows.checked(Bisection(row["package"], row["last_good"], row["first_bad"], skipped))

        stored = self.file.query("select * from bisections where finding = ? order by package", finding)
        return tuple(self.sound_rows(stored, bisection, "a bisection of {finding}"))

    def _environments(self, sql: str, *parameters: str) -> dict[str, Versions]:
        stored = self.file.query(sql, *parameters)
        return dict(
            self.sound_rows(stored, lambda row: (row["id"], rows.versions_from(row["versions"])), "environment {id}")
        )

    def _specimen_text(self, finding: str) -> str:
        stored = self.file.query("select specimen from specimens where id = ?", finding)
        if not stored:
            raise LookupError("its case is missing")
        return str(stored[0]["specimen"])


class _Blobs(Mapping[str, bytes]):
    """Reads only the blobs that are asked for."""

    def __init__(self, file: CorpusFile) -> None:
        self._file = file

    def __getitem__(self, address: str) -> bytes:
        for row in self._file.query("select data from blobs where id = ?", address):
            if hashlib.sha256(row["data"]).hexdigest() == address:
                return bytes(row["data"])
        raise KeyError(f"its blob {address} is missing or changed")

    def __iter__(self) -> Iterator[str]:
        return (row["id"] for row in self._file.query("select id from blobs"))

    def __len__(self) -> int:
        return int(self._file.query("select count(*) as n from blobs")[0]["n"])
