"""The filters of `fuzz list`, and what to suggest when they leave nothing."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from corpus.findings import Finding, Status
from generators.program.program import family
from oracles.results.failures import Verdict

_SUGGESTIONS = 5
_MANY = {"op": "ops", "dtype": "dtypes", "opset": "opsets"}  # a finding has several of these


@dataclass(frozen=True)
class Selection:
    wanted: Mapping[str, str]  # by the name of the flag
    everything: bool = False

    def of(self, findings: Sequence[Finding]) -> list[Finding]:
        return [finding for finding in findings if self._is_in_view(finding) and self._fits(finding)]

    def advice(self, findings: Sequence[Finding]) -> Iterator[str]:
        """For an empty result: each change of one flag that would leave some."""
        if not self.everything and (hidden := Selection(self.wanted, everything=True).of(findings)):
            yield f"--all has {len(hidden):,}: gaps, unspecified results or pending failures."
        for flag, value in self.wanted.items():
            rest = Selection({other: its for other, its in self.wanted.items() if other != flag}, self.everything)
            counts = Counter(one for finding in rest.of(findings) for one in _values(finding, flag))
            if near := _nearest(flag, value, counts):
                some = ", ".join(f"{one} ({counts[one]:,})" for one in near)
                yield f"Nothing for --{flag} {value}. These have some: {some}."
        if len(self.wanted) > 1:
            for flag, value in self.wanted.items():
                if not Selection({flag: value}, everything=True).of(findings):
                    yield f"No finding at all has the {flag} {value!r}."

    def _is_in_view(self, finding: Finding) -> bool:
        is_of_the_verdict = finding.verdict == Verdict.BUG or "verdict" in self.wanted
        return self.everything or (is_of_the_verdict and (finding.status != Status.PENDING or "status" in self.wanted))

    def _fits(self, finding: Finding) -> bool:
        return all(_plain(flag, value) in _values(finding, flag) for flag, value in self.wanted.items())


def _values(finding: Finding, flag: str) -> set[str]:
    values = getattr(finding, _MANY[flag]) if flag in _MANY else [getattr(finding, flag)]
    return {_plain(flag, str(value)) for value in values if value is not None}


def _plain(flag: str, value: str) -> str:
    return family(value.removeprefix("aten::")) if flag == "op" else value


def _nearest(flag: str, value: str, counts: Counter[str]) -> list[str]:
    """Those that hold the value or are spelled like it. Failing that, the commonest, unless they would say nothing."""
    if flag == "opset":
        return sorted(counts, key=lambda one: (abs(int(one) - int(value)), int(one)))[:_SUGGESTIONS]
    typed = _plain(flag, value.strip().lower().rpartition(".")[2])
    present = sorted(counts, key=lambda one: (-counts[one], one))
    near = [one for one in present if typed and (typed in one or one in typed)]
    near += difflib.get_close_matches(typed, present, _SUGGESTIONS)
    return list(dict.fromkeys(near or ([] if flag in ("cause", "group") else present)))[:_SUGGESTIONS]
