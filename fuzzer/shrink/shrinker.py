"""The state of one shrink: the simplest program so far that still fails in the same way."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

from fuzzer.shrink.order import Spellings, sort_key
from fuzzer.suspects import Suspect
from generators.program import Program, Tensor
from oracles.lab import Lab
from oracles.verdicts import Symptom

Pass = Callable[["Shrinker"], Iterator[Program]]

_ATTEMPTS = 400
_ATTEMPTS_AT_A_HANG = 8  # each that succeeds takes the whole time limit


class Shrinker:
    def __init__(self, lab: Lab, suspect: Suspect, spellings: Spellings) -> None:
        self.best = suspect
        self.spellings = spellings
        self.others: dict[tuple[str, ...], Suspect] = {}  # different bugs that were met on the way
        self._lab = lab
        self._tried = {self.program.digest}
        self._values: dict[tuple[str, int], dict[str, Tensor]] = {}
        self._attempts_left = _ATTEMPTS_AT_A_HANG if suspect.failure.symptom == Symptom.TIMEOUT else _ATTEMPTS

    @property
    def program(self) -> Program:
        assert isinstance(self.best.case.subject, Program)
        return self.best.case.subject

    def values(self, run: int = 0) -> dict[str, Tensor]:
        key = self.program.digest, run
        if key not in self._values:
            self._values[key] = self._lab.values(self.program, run) or {}
        return self._values[key]

    def run(self, passes: Iterable[Pass]) -> None:
        """Until no pass makes progress."""
        before = None
        while before is not self.best:
            before = self.best
            for one in passes:
                self._run_pass(one)

    def fails_alike(self, candidate: Program) -> Suspect | None:
        if self._attempts_left <= 0 or not candidate.outputs or not candidate.calls or not candidate.inputs:
            return None
        case, failure = replace(self.best.case, subject=candidate), self.best.failure
        judgement = self._lab.judge(case, self.best.backends, quick=True)
        self._attempts_left -= not judgement.rejected
        if same := judgement.like(failure):
            return Suspect(case, same, judgement.traits)
        for bug in judgement.bugs:
            self.others.setdefault(bug.identity, Suspect(case, bug, judgement.traits))
        return None

    def _run_pass(self, candidates_of: Pass) -> None:
        # After a success the pass goes on from where it was, on the new program.
        position = 0
        while self._attempts_left > 0:
            limit = sort_key(self.program, self.spellings)
            for candidate in islice(candidates_of(self), position, None):
                if self._attempt(candidate.tidy(), limit):
                    break
                position += 1
            else:
                return

    def _attempt(self, candidate: Program, limit: tuple[float, ...]) -> bool:
        if candidate.digest in self._tried or sort_key(candidate, self.spellings) >= limit:
            return False
        self._tried.add(candidate.digest)
        found = self.fails_alike(candidate)
        self.best = found or self.best
        return found is not None
