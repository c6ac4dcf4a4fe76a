"""Which findings one change would fix. Worked out on reading, from each finding alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from corpus import cause_keys, identity
from corpus.findings import Finding, Specimen
from oracles.cases import BadInput

PREFIX = "c-"  # no finding's id starts with it


@dataclass(frozen=True)
class Cause:
    id: str
    findings: tuple[Finding, ...]

    @property
    def leading(self) -> Finding:
        """The one that stands for them all in a list or a report."""
        return self.findings[0]


def by_cause(findings: Iterable[Finding]) -> list[Cause]:
    """Each cause stands where its leading finding does: the first that is still there, if one is."""
    places = {finding: place for place, finding in enumerate(findings)}
    members: dict[str, list[Finding]] = {}
    for finding in sorted(places, key=lambda one: not one.status.is_live):
        members.setdefault(finding.cause, []).append(finding)
    return sorted((Cause(cause, tuple(some)) for cause, some in members.items()), key=lambda one: places[one.leading])


def is_an_id(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def named(name: str, findings: Iterable[Finding]) -> Cause:
    """By its id, or a unique prefix of that."""
    matches = by_cause(finding for finding in findings if finding.cause.startswith(name.lower()))
    if not matches:
        raise BadInput(f"no cause has the id {name!r}: see `fuzz list`")
    if len(matches) > 1:
        raise BadInput(f"the ids of {len(matches)} causes start with {name!r}")
    return matches[0]


def cause_of(finding: str, specimen: Specimen | None) -> str:
    """Without a specimen or a key, a finding is a cause by itself."""
    key = cause_keys.key_of(specimen) if specimen else None
    return PREFIX + identity.short_id(key or (finding,))[:8]
