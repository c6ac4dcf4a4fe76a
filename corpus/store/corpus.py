"""The corpus: findings, how often each was hit, and the campaigns that found them."""

import hashlib
import json
import logging
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from corpus import causes, identity
from corpus.findings import Cell, Extent, Finding, Hit, Outcome, Specimen, Status, Trigger, Versions
from corpus.paths import messages_without_paths, texts_without_paths, without_paths
from corpus.scripts import ScriptFile
from corpus.store import changes, codec, rows, succession
from corpus.store.changes import Change
from corpus.store.database import CorpusFile, ReadOnly, Row
from corpus.store.rows import Damaged
from corpus.store.spares import Kept, best_few
from oracles.cases import BadInput
from oracles.results.failures import Symptom, Verdict

T = TypeVar("T")

_LISTING = """
    select findings.*, total(count) as hits,
        group_concat(distinct cast(hits.opset as integer)) as hit_opsets, group_concat(distinct dtype) as hit_dtypes
    from findings left join hits on finding = id {} group by id
"""
_EVERY_SPECIMEN = "select id, specimen from specimens union all select finding, specimen from spares"
_BLOB = re.compile(r'"blob": "([0-9a-f]{64})"')

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """The command that is adding to the corpus."""

    campaign: str
    environment: str
    plugins: tuple[str, ...]  # file names


class Corpus:
    """What reads many rows names a damaged one in the log, and skips it. What reads one finding raises `Damaged`."""

    def __init__(self, path: Path, create: bool = False, as_copy: bool = False) -> None:
        self.path, self.folder = path, path.absolute().parent
        self.file = CorpusFile(path, create, as_copy)
        self._warnings: set[str] = set()

    def __enter__(self) -> "Corpus":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.file.close()

    def writing(self) -> AbstractContextManager[None]:
        """What is written inside is kept whole or not at all."""
        return self.file.writing()

    def require_writable(self) -> None:
        """Only a real write tells, since SQLite needs the folder too."""
        with self.writing():
            (row,) = self.file.query("pragma user_version")
            self.file.execute(f"pragma user_version = {row['user_version']}")

    def warn_once(self, problem: object) -> None:
        if (text := f"{self.path}: {problem}") not in self._warnings:
            self._warnings.add(text)
            log.warning(text)

    # Reading

    def findings(self) -> list[Finding]:
        """Bugs first, in the order of their impact."""
        order = {name: rank for rank, name in enumerate([*Verdict, *Symptom])}
        found = self._sound(self.file.query(_LISTING.format("")), self._finding, "finding {id}")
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
        return list(self._sound(stored, spare, "a spare case of {finding}"))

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
        return list(self._sound(self.file.query(sql, finding), entry, "a replay of {finding}"))

    def changes(self, finding: str) -> list[Change]:
        def change(row: Row) -> Change:
            value = Status(row["value"]) if row["field"] == "status" else str(row["value"])
            return Change(str(row["time"]), row["field"], value)

        stored = self.file.query("select * from changes where finding = ?", finding)
        return list(self._sound(stored, change, "a change to {finding}"))

    def triggers(self) -> list[tuple[Trigger, str]]:
        """Not those of fixed or damaged findings: a failure that looks like one of them has to prove what it is."""

        def pair(row: Row) -> tuple[Trigger | None, str]:
            return codec.trigger_from_json(json.loads(row["trigger"])), row["finding"]

        there = {finding.id for finding in self.findings() if finding.status != Status.FIXED}
        stored = [row for row in self.file.query("select * from triggers order by 1, 2") if row["finding"] in there]
        return [(one, finding) for one, finding in self._sound(stored, pair, "a trigger of {finding}") if one]

    def tallies(self, environment: str) -> Counter[tuple[Cell, Outcome]]:
        def tally(row: Row) -> tuple[tuple[Cell, Outcome], int]:
            cell = Cell(
                str(row["exporter"]), str(row["backends"]), int(row["opset"]), str(row["op"]), str(row["dtype"])
            )
            return (cell, Outcome(row["outcome"])), max(int(row["count"]), 0)

        stored = self.file.query("select * from tallies where environment = ?", environment)
        return Counter(dict(self._sound(stored, tally, "a tally")))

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

    # Writing

    def begin(self, seed: int | None, options: Mapping[str, Any], versions: Versions, plugins: Sequence[str]) -> Origin:
        names = tuple(Path(plugin).name for plugin in plugins)
        with self.writing():
            origin = Origin(uuid.uuid4().hex[:16], self.environment(versions), names)
            text = json.dumps(texts_without_paths(dict(options)))
            row = {"id": origin.campaign, "started": changes.now(), "seed": seed, "options": text}
            self.file.insert("campaigns", row | {"environment": origin.environment, "seconds": 0.0, "cases": 0})
        return origin

    def environment(self, versions: Versions) -> str:
        text = json.dumps(versions, sort_keys=True)
        environment = identity.short_id((text,))
        with self.writing():
            self.file.insert("environments", {"id": environment, "versions": text}, "replace")
        return environment

    def add(self, specimen: Specimen, origin: Origin) -> tuple[str, bool]:
        """The finding's id, and whether it is news: not in the corpus before, or back after a fix."""
        signature, script = identity.signature(specimen), specimen.case.subject.script
        with self.writing():
            finding = self.home_of(signature, ScriptFile.at(script) if script else None)
            try:
                is_stored = self.file.query("select id from findings where id = ?", finding)
                status = self.finding(finding).status if is_stored else None
            except Damaged:
                status = None
            kept = Kept(specimen, origin.plugins, origin.environment)
            if status is None:
                self._store(finding, signature, specimen, origin, changes.state_after(self.changes(finding)))
            elif status == Status.FIXED or not self.is_sound(finding):  # a fixed case may well pass by now
                self.replace_specimens(finding, [kept])
            elif specimen.failure.verdict == Verdict.BUG:
                self.offer_specimens(finding, [kept])
            self.file.update("findings", finding, {"scheme": identity.SCHEME})
            was_known = self.succeed_earlier_findings(finding, specimen) or status is not None
            if is_back := self.finding(finding).status == Status.FIXED:
                self.update(finding, status=Status.REGRESSED)
        return finding, is_back or not was_known

    def succeed_earlier_findings(self, finding: str, specimen: Specimen) -> bool:
        """Takes over those of the same failure that an earlier release gave another id. False if there are none."""
        earlier = [
            old
            for old in succession.candidates(self.file, specimen)
            if old != finding and self.is_sound(old) and identity.is_the_same_failure(self.specimen(old), specimen)
        ]
        for old in earlier:
            history = [*self.history_of_state(self.finding(old)), *self.history_of_state(self.finding(finding))]
            self.adopt_history(finding, history)
            succession.hand_over(self.file, old, finding)
            self.remove(old)
        return bool(earlier)

    def history_of_state(self, finding: Finding) -> list[Change]:
        """All that it takes to explain its status, note and URL."""
        dated = self.changes(finding.id)
        return [*dated, *changes.undated(vars(finding), dated)]

    def adopt_history(self, finding: str, history: Sequence[Change]) -> None:
        with self.writing():
            self.record_changes(finding, history)
            state = changes.state_after(history)
            self.file.update("findings", finding, {field: state[field] for field in changes.FIRST_STATE})

    def offer_specimens(self, finding: str, offered: Sequence[Kept]) -> None:
        """The best few of these and of its own are kept."""
        with self.writing():
            ours = self.kept(finding)
            best = best_few([*ours, *offered])
            if best[0] is not ours[0]:
                self.replace_specimens(finding, best)
            elif best != ours:
                with self._dropping_unused_blobs(finding):
                    self._replace_spares(finding, best[1:])

    def replace_specimens(self, finding: str, kept: Sequence[Kept]) -> None:
        """The first leads."""
        leading = kept[0]
        with self.writing(), self._dropping_unused_blobs(finding):
            specimen = messages_without_paths(leading.specimen)
            self.file.update("findings", finding, rows.description(specimen) | _setting(leading))
            self.file.insert("specimens", {"id": finding, "specimen": self._encoded(specimen)}, "replace")
            self._replace_spares(finding, kept[1:])

    def add_triggers(self, finding: str, triggers: Iterable[Trigger]) -> None:
        with self.writing():
            for trigger in triggers:
                text = json.dumps(codec.trigger_to_json(trigger))
                self.file.insert("triggers", {"finding": finding, "trigger": text})

    def add_pending(self, specimen: Specimen, origin: Origin) -> str:
        signature = identity.pending_signature(specimen.case, specimen.failure)
        with self.writing():
            if self.file.query("select id from aliases where id = ?", identity.short_id(signature)):
                signature = (*signature, origin.campaign)  # it was triaged once, and that id leads to the finding
            finding = identity.short_id(signature)
            self._store(finding, signature, specimen, origin, {**changes.FIRST_STATE, "status": Status.PENDING})
        return finding

    def settle_pending(self, pending: str, finding: str = "") -> None:
        """Drop a pending failure that has been triaged. Given its finding, its id lives on as an alias."""
        with self.writing():
            self.remove(pending)
            if finding:
                self.file.insert("aliases", {"id": pending, "finding": finding})

    def remove(self, finding: str) -> None:
        with self.writing(), self._dropping_unused_blobs(finding):
            for table in ("findings", "specimens"):
                self.file.execute(f"delete from {table} where id = ?", finding)
            self._replace_spares(finding, [])

    def update(self, finding: str, **state: str) -> None:
        """Set its status, note or URL."""
        with self.writing():
            earlier = self.changes(finding)
            self.record_changes(finding, [changes.next_change(earlier, *change) for change in state.items()])
            self.file.update("findings", finding, state)

    def record_changes(self, finding: str, some: Iterable[Change]) -> None:
        with self.writing():
            for change in some:
                self.file.insert("changes", {"finding": finding, **change._asdict()})

    def saw_again(self, finding: str, environment: str) -> None:
        """With other versions of the libraries, its extent has to be worked out anew."""
        with self.writing():
            sql = "update findings set environment = ?2, extent = null where id = ?1 and environment != ?2"
            self.file.execute(sql, finding, environment)

    def keep_extent(self, finding: str, extent: Extent) -> None:
        """A read-only corpus does without: it only saves working the extent out again."""
        with suppress(ReadOnly), self.writing():
            self.file.update("findings", finding, {"extent": json.dumps(asdict(extent))})

    def record_replay(self, finding: str, environment: str, result: str, message: str) -> None:
        with self.writing():
            row = {"finding": finding, "environment": environment, "time": _now(), "result": result}
            self.file.insert("replays", row | {"message": without_paths(message)}, "replace")

    def record_hits(self, origin: Origin, hits: Mapping[Hit, int]) -> None:
        with self.writing():
            for hit, count in hits.items():
                self._count("hits", {**hit._asdict(), "campaign": origin.campaign}, count)

    def record_tallies(self, environment: str, tallies: Mapping[tuple[Cell, Outcome], int]) -> None:
        with self.writing():
            for (cell, outcome), count in tallies.items():
                self._count("tallies", {**cell._asdict(), "environment": environment, "outcome": outcome}, count)

    def record_progress(self, origin: Origin, seconds: float, cases: int) -> None:
        with self.writing():
            self.file.update("campaigns", origin.campaign, {"seconds": seconds, "cases": cases})

    def _sound(self, stored: Iterable[Row], decode: Callable[[Row], T], what: str) -> Iterator[T]:
        for row in stored:
            try:
                with rows.reading(what.format_map(row)):
                    decoded = decode(row)
            except Damaged as damage:
                self.warn_once(damage)
            else:
                yield decoded

    def _finding(self, row: Row) -> Finding:
        finding = rows.finding_from(row, self._extent(row))
        try:
            with rows.reading(f"finding {finding.id}"):
                data = codec.without_a_model(json.loads(self._specimen_text(finding.id)))
                return rows.interpreted(finding, codec.specimen_from_json(data, _Blobs(self.file)))
        except Damaged:  # what asks for its specimen says so
            return rows.interpreted(finding, None)

    def _extent(self, row: Row) -> Extent | None:
        def extent(row: Row) -> Extent:
            return codec.extent_from_json(json.loads(row["extent"]))

        return next(self._sound([row], extent, "the extent of {id}"), None) if row["extent"] else None

    def _environments(self, sql: str, *parameters: str) -> dict[str, Versions]:
        stored = self.file.query(sql, *parameters)
        return dict(
            self._sound(stored, lambda row: (row["id"], rows.versions_from(row["versions"])), "environment {id}")
        )

    def _specimen_text(self, finding: str) -> str:
        stored = self.file.query("select specimen from specimens where id = ?", finding)
        if not stored:
            raise LookupError("its case is missing")
        return str(stored[0]["specimen"])

    def _store(
        self, finding: str, signature: Sequence[str], specimen: Specimen, origin: Origin, state: Mapping[str, str]
    ) -> None:
        row = {"id": finding, "signature": json.dumps(signature), "scheme": identity.SCHEME, "found": _now()}
        state = {field: state[field] for field in changes.FIRST_STATE}
        self.file.insert("findings", {**row, **state, "campaign": origin.campaign}, "replace")
        self.replace_specimens(finding, [Kept(specimen, origin.plugins, origin.environment)])

    def _replace_spares(self, finding: str, spares: Sequence[Kept]) -> None:
        self.file.execute("delete from spares where finding = ?", finding)
        for place, spare in enumerate(spares):
            text = self._encoded(messages_without_paths(spare.specimen))
            self.file.insert("spares", {"finding": finding, "place": place, "specimen": text} | _setting(spare))

    def _encoded(self, specimen: Specimen) -> str:
        """Its blobs are stored on the way."""
        blobs: dict[str, bytes] = {}
        text = json.dumps(codec.specimen_to_json(specimen, blobs, self.folder))
        for address, data in blobs.items():
            self.file.insert("blobs", {"id": address, "data": data}, "replace")
        return text

    @contextmanager
    def _dropping_unused_blobs(self, finding: str) -> Iterator[None]:
        def addresses() -> set[str]:
            stored = self.file.query(f"select specimen from ({_EVERY_SPECIMEN}) where id = ?", finding)
            return {address for row in stored for address in blobs_of(str(row["specimen"]))}

        before = addresses()
        yield
        for address in before - addresses():
            unused = f"not exists (select * from ({_EVERY_SPECIMEN}) where instr(specimen, ?1))"
            self.file.execute(f"delete from blobs where id = ?1 and {unused}", address)

    def _count(self, table: str, key: Row, count: int) -> None:
        # An upsert would need SQLite 3.24.
        if not self.file.insert(table, key | {"count": count}):
            matches = " and ".join(f"{column} = ?" for column in key)
            self.file.execute(f"update {table} set count = count + ? where {matches}", count, *key.values())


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


def blobs_of(specimen: str) -> set[str]:
    """The addresses in a stored specimen."""
    return set(_BLOB.findall(specimen))


def _setting(kept: Kept) -> Row:
    return {"plugins": json.dumps(kept.plugins), "environment": kept.environment}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
