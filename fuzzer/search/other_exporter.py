"""A source of programs: what one exporter overlooks, the other often does too."""

from corpus.findings import Specimen
from fuzzer.search.sources import Given, Observation
from generators.program.program import Program
from oracles.results.failures import Flaw

_PER_JOB = 8


class FindingsOfOtherExporters:
    def __init__(self, exporter: str) -> None:
        self._exporter = exporter
        self._programs: list[Program] = []

    def propose(self, count: int, opset: int) -> list[Given]:
        """The newest first."""
        return [Given(self._programs.pop()) for _ in range(min(count, _PER_JOB, len(self._programs)))]

    def observe(self, observation: Observation) -> None:
        match observation:
            # A missing cast is left out: there are hundreds, and the search meets them at once anyway.
            case Specimen(case, failure) if failure.kind != Flaw.TYPE_NOT_ALLOWED and case.exporter not in (
                "",
                self._exporter,
            ):
                self._programs.append(case.program)
