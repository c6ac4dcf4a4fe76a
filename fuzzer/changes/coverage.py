"""Which of the changed lines a campaign has reached."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from fuzzer.changes.change import Change
from oracles.results import reach


@dataclass(frozen=True)
class Coverage:
    """Of one changed definition. Lines that run only on import are in neither list."""

    file: str
    name: str
    lines: tuple[int, ...]
    reached: tuple[int, ...]
    missed: tuple[int, ...]

    @property
    def words(self) -> str:
        if not self.lines:
            return "removed"
        if not self.reached and not self.missed:
            return f"run on import: {_ranges(self.lines)}; its users were aimed at"
        parts = (("reached", self.reached), ("not reached", self.missed))
        return "; ".join(f"{verdict}: {_ranges(lines)}" for verdict, lines in parts if lines)


def coverage_of(change: Change, places: Collection[str]) -> list[Coverage]:
    """Those with lines that were missed come first."""
    rows = []
    for code in change.code:
        watched = code.lines if code.is_watched else ()
        reached = tuple(line for line in watched if reach.line(code.file, line) in places)
        missed = tuple(line for line in watched if line not in reached)
        rows.append(Coverage(code.file, code.name, code.lines, reached, missed))
    return sorted(rows, key=lambda row: not row.missed)


def _ranges(lines: Sequence[int]) -> str:
    runs = ([line for _, line in run] for _, run in groupby(enumerate(lines), lambda pair: pair[1] - pair[0]))
    text = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"lines {text}" if lines[1:] else f"line {text}"
