"""The dated changes to a finding's status, note and URL. Two corpora agree once they have the same ones."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from corpus.findings import Status

FIRST_STATE: Mapping[str, str] = {"status": Status.OPEN, "note": "", "url": ""}
# Where nothing tells which came later, a regression outlasts a fix, and a person's decision outlasts both.
_UNDATED_ORDER = (Status.OPEN, Status.FIXED, Status.REGRESSED, Status.FILED, Status.DUPLICATE, Status.IGNORED)


class Change(NamedTuple):
    time: str  # in ISO 8601, perhaps with a suffix that orders it after another
    field: str
    value: str


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def next_change(earlier: Sequence[Change], field: str, value: str) -> Change:
    """It comes after those that are known, even if the clock that dated them was ahead of this one."""
    return Change(max([now(), *(f"{change.time} " for change in earlier)]), field, value)


def state_after(changes: Iterable[Change]) -> dict[str, str]:
    state = dict(FIRST_STATE)
    for change in sorted(changes):
        is_observed = change.field == "status" and change.value in (Status.FIXED, Status.REGRESSED)
        if not is_observed or state["status"] not in (Status.IGNORED, Status.DUPLICATE):
            state[change.field] = change.value
    return state


def undated(state: Mapping[str, str], dated: Sequence[Change]) -> list[Change]:
    """What else it takes to explain a state, such as one from format 1, which kept no dates."""
    explained, rank = state_after(dated), _UNDATED_ORDER.index(Status(state["status"]))
    return [
        Change(f"{last_change(dated, field)} {rank}", field, state[field])
        for field in FIRST_STATE
        if state[field] != explained[field]
    ]


def last_change(changes: Iterable[Change], field: str) -> str:
    return max((change.time for change in changes if change.field == field), default="")
