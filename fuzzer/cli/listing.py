"""Findings as the rows of a list: one for each cause, the worst first."""

from collections import Counter
from collections.abc import Sequence

from corpus.causes import Cause, by_cause
from corpus.findings import Finding, Impact, Status
from fuzzer.cli import terminal
from fuzzer.cli.terminal import Part, count, show
from oracles.results.failures import Verdict

_ENOUGH_ROWS = 20  # once there are so many, the lesser impacts are only counted
_FOLD_FROM = 3  # gaps and the like with one pattern
_OPS_SHOWN = 6


def show_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        show(*_line(finding.id, finding))
    terminal.say(_total(findings))


def show_causes(findings: Sequence[Finding], is_short: bool, flag: str) -> None:
    """`flag` names the corpus in the commands that are suggested."""
    causes = by_cause(filter(_is_a_triaged_bug, findings))
    shown = _worst(causes) if is_short else causes
    for cause in shown:
        show(*_cause_line(cause))
    groups = _show_groups([finding for finding in findings if not _is_a_triaged_bug(finding)])
    terminal.say(_total(findings, f" of {count(len(causes), 'cause')}" if causes and not groups else ""))
    ids = {cause.id for cause in shown}
    for impact, number in Counter(cause.leading.impact for cause in causes if cause.id not in ids).items():
        terminal.say(f"Not shown: {count(number, 'cause')} of {impact} impact. See: fuzz list --impact {impact}{flag}")
    if folded := [cause for cause in shown if len(cause.findings) > 1]:
        terminal.say(f"Open a cause with: fuzz list --cause {folded[0].id}{flag}")
    if folded_groups := [group for group, members in groups.items() if len(members) >= _FOLD_FROM]:
        terminal.say(f"Open a group with: fuzz list --all --group {folded_groups[0][0]}{flag}")


def _is_a_triaged_bug(finding: Finding) -> bool:
    return finding.verdict == Verdict.BUG and finding.status != Status.PENDING


def _worst(causes: Sequence[Cause]) -> list[Cause]:
    shown: list[Cause] = []
    for impact in Impact:
        if len(shown) < _ENOUGH_ROWS:
            shown += [cause for cause in causes if cause.leading.impact == impact]
    return shown


def _line(name: str, finding: Finding) -> tuple[Part, ...]:
    _, *rest = terminal.finding_line(finding)
    return (name, "cyan"), f"  {finding.impact if _is_a_triaged_bug(finding) else '':6}", *rest


def _cause_line(cause: Cause) -> tuple[Part, ...]:
    leading, *twins = cause.findings
    if not twins:
        return _line(leading.id, leading)
    statuses = Counter(twin.status for twin in twins if twin.status != leading.status)
    more = "; ".join(filter(None, [_some_ops(twins), *(f"{number} {status}" for status, number in statuses.items())]))
    return *_line(cause.id, leading), (f"  (and {len(twins):,} more{more and f': {more}'})", "magenta")


def _show_groups(findings: Sequence[Finding]) -> dict[tuple[str, Status], list[Finding]]:
    """No experiment was made on these, so they have no causes."""
    groups: dict[tuple[str, Status], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.group, finding.status), []).append(finding)
    for (group, status), members in groups.items():
        first = members[0]
        if len(members) < _FOLD_FROM:
            for finding in members:
                show(*_line(finding.id, finding))
            continue
        state = "" if status == Status.OPEN else f", {status}"
        kind = first.symptom if first.verdict == Verdict.BUG else first.verdict
        words = f" {count(len(members), 'finding'):13} {first.pattern} ({_some_ops(members)}{state})"
        show((f"{group:20}", "magenta"), (f"{kind:15}", "yellow"), words)
    return groups


def _some_ops(findings: Sequence[Finding]) -> str:
    ops = list(dict.fromkeys(finding.ops[-1] for finding in findings if finding.ops))
    return ", ".join(ops if len(ops) <= _OPS_SHOWN else [*ops[:_OPS_SHOWN], "…"])


def _total(findings: Sequence[Finding], of_causes: str = "") -> str:
    states = ", ".join(f"{number} {status}" for status, number in Counter(one.status for one in findings).items())
    return count(len(findings), "finding") + of_causes + (f": {states}." if states else ".")
