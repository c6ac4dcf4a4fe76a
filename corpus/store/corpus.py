"""The corpus: findings, how often each was hit, and the campaigns that found them."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from corpus import identity
from corpus.findings import Bisection, Cell, Extent, Finding, Hit, Outcome, Specimen, Status, Trigger, Versions
from corpus.paths import messages_without_paths, texts_without_paths, without_paths
from corpus.scripts import ScriptFile
from corpus.store import changes, codec, rows, succession
from corpus.store.changes import Change
from corpus.store.database import ReadOnly, Row
from corpus.store.reader import CorpusReader
from corpus.store.rows import Damaged
from corpus.store.spares import Kept, best_few
from oracles.results.failures import Verdict

_EVERY_SPECIMEN = "select id, specimen from specimens union all select finding, specimen from spares"
_BLOB = re.compile(r'"blob": "([0-9a-f]{64})"')


@dataclass(frozen=True)
class Origin:
    """The command that is adding to the corpus."""

    campaign: str
    environment: str
    plugins: tuple[str, ...]  # file names


class Corpus(CorpusReader):
    """All that writes to one."""

    def writing(self) -> AbstractContextManager[None]:
        """What is written inside is kept whole or not at all."""
        return self.file.writing()

    def require_writable(self) -> None:
        """Only a real write tells, since SQLite needs the folder too."""
        with self.writing():
            (row,) = self.file.query("pragma user_version")
            self.file.execute(f"pragma user_version = {row['user_version']}")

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

    def record_bisection(self, finding: str, bisection: Bisection) -> None:
        with self.writing():
            row = asdict(bisection) | {"finding": finding, "skipped": json.dumps(bisection.skipped), "time": _now()}
            self.file.insert("bisections", row, "replace")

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


def blobs_of(specimen: str) -> set[str]:
    """The addresses in a stored specimen."""
    return set(_BLOB.findall(specimen))


def _setting(kept: Kept) -> Row:
    return {"plugins": json.dumps(kept.plugins), "environment": kept.environment}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
