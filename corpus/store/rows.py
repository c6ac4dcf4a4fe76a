"""Findings as rows, and back. A corpus may be damaged, or someone else's: nothing in a row is taken on trust."""

import dataclasses
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from corpus import causes, identity, impact, owners
from corpus.findings import Bisection, Extent, Finding, Specimen, Status, Versions
from corpus.output import titles
from corpus.store import codec
from corpus.store.database import Corrupt, Row
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.results.failures import Symptom, Verdict

T = TypeVar("T")

_ID = re.compile("[0-9a-f]{10}")  # it names folders, and goes into commands
_PLAIN_TYPES = (str, int, bool, str | None)
_MALFORMED = (InvalidProgram, Corrupt, LookupError, TypeError, ValueError, AttributeError, AssertionError)
_TOO_LARGE = (OverflowError, RecursionError)


class Damaged(BadInput):
    """One row cannot be read. The others can."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except (*_MALFORMED, *_TOO_LARGE, zlib.error) as error:
        raise Damaged(f"{what} is damaged: {type(error).__name__}: {error}") from error


def description(specimen: Specimen) -> Row:
    """The columns that follow from a finding's specimen."""
    case, failure = specimen.case, specimen.failure
    return {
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
        "extent": None,
    }


def finding_from(row: Row, extent: Extent | None, bisections: tuple[Bisection, ...]) -> Finding:
    if not _ID.fullmatch(row["id"]):
        raise ValueError("its id is not ten hexadecimal digits")
    opsets = {int(row["opset"]), *map(int, _split(row["hit_opsets"]))}
    dtypes = [*json.loads(row["dtypes"]), *sorted(_split(row["hit_dtypes"]))]
    if extent:
        opsets |= {opset for opset, fails in extent.opsets.items() if fails}
        dtypes += [dtype for dtype, fails in extent.dtypes.items() if fails]
    plain = ("id", "title", "blame", "exporter", "backend", "nodes", "pattern", "depth", "found", "note", "url")
    finding = Finding(
        **{key: row[key] for key in plain},
        verdict=Verdict(row["verdict"]),
        symptom=Symptom(row["symptom"]),
        status=Status(row["status"]),
        hits=int(row["hits"]),
        rate=float(row["rate"]),
        opsets=tuple(sorted(opsets)),
        dtypes=tuple(dict.fromkeys(dtypes)),
        ops=tuple(json.loads(row["ops"])),
        plugins=tuple(json.loads(row["plugins"])),
        bisections=bisections,
        group="g" + identity.short_id((row["pattern"],))[:5],
    )
    return checked(finding)


def interpreted(finding: Finding, specimen: Specimen | None) -> Finding:
    """With what follows from its specimen, unless that is damaged."""
    if specimen is None:
        return dataclasses.replace(finding, cause=causes.cause_of(finding.id, None))
    tracker = owners.tracker_of(specimen, finding.plugins)
    rating = impact.rate(specimen, finding.opsets, regression=finding.regression)
    return dataclasses.replace(
        finding,
        cause=causes.cause_of(finding.id, specimen),
        tracker=tracker.repository if tracker else None,
        stage=owners.stage_of(specimen),
        transform=specimen.blame.project if specimen.is_a_transforms else None,
        impact=rating.impact,
        impact_reasons=tuple(reason.words for reason in rating.reasons),
        impact_points=rating.points,
    )


def specimen_from(text: str, blobs: Mapping[str, bytes]) -> Specimen:
    from generators.program.render import render  # late, since it loads ml_dtypes, which is slow

    specimen = codec.specimen_from_json(json.loads(text), blobs)
    for part in (specimen, specimen.case, specimen.case.subject, specimen.failure, specimen.blame):
        checked(part)
    # Parts that do not fit together fail here, and not in the middle of a command.
    titles.title(specimen)
    for shown in filter(None, (specimen, specimen.ordinary)):
        if program := shown.case.subject.program:
            render(program)
    return specimen


def versions_from(text: str) -> Versions:
    return {name: str(version) for name, version in json.loads(text).items()}


def checked(record: T) -> T:
    """For a dataclass that was filled from a row: its texts are texts, and its numbers are numbers."""
    for field in dataclasses.fields(record):  # type: ignore[arg-type]
        value, wanted = getattr(record, field.name), field.type
        if not _fits(value, wanted):
            raise TypeError(f"its {field.name} is {value!r:.40}")
    return record


def _fits(value: object, wanted: Any) -> bool:
    if wanted == tuple[str, ...]:
        return isinstance(value, tuple) and all(isinstance(item, str) for item in value)
    return wanted not in _PLAIN_TYPES or isinstance(value, wanted)


def _split(joined: str | None) -> list[str]:
    return [item for item in (joined or "").split(",") if item and item != "0"]
