"""Which findings one change would fix. Worked out on reading, from each finding alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from corpus import identity
from corpus.findings import Finding, Specimen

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
    """Causes, and the findings of each, keep the order given. A finding that is still there leads one that is not."""
    members: dict[str, list[Finding]] = {}
    for finding in findings:
        members.setdefault(finding.cause, []).append(finding)
    return [
        Cause(cause, tuple(sorted(some, key=lambda finding: not finding.status.is_live)))
        for cause, some in members.items()
    ]


def cause_of(specimen: Specimen) -> str:
    return cause_id(identity.signature(specimen))


def cause_id(key: tuple[str, ...]) -> str:
    return PREFIX + identity.short_id(key)[:8]
