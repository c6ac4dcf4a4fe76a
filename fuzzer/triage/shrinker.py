"""The state of one shrink: the simplest program so far that still fails in the same way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from corpus.identity import WEAK_TRAITS
from fuzzer.triage.failing_case import FailingCase
from generators.program.program import Program, Tensor
from generators.program.traits import Trait
from generators.shrink import tensors
from generators.shrink.order import Spellings, is_simpler
from generators.shrink.problem import Problem, ShrinkPass
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import DEATHS, Judgement, Symptom

if TYPE_CHECKING:
    from fuzzer.triage import in_eager
else:
    in_eager = in_worker("fuzzer.triage.in_eager")

Place = tuple[int, int]  # a pass, and a position among its candidates

_ATTEMPTS = 400
_COST_OF_DYNAMIC_AXES = 2  # in exports
_ATTEMPTS_AT_A_HANG = 8  # each that succeeds waits for the time limit


class Shrinker:
    def __init__(self, worker: WorkerClient, failing: FailingCase, spellings: Spellings) -> None:
        self._best = failing
        self.admits: Callable[[FailingCase], bool] = lambda _: True  # a further condition on what fails alike
        self.spellings = spellings
        self.others: dict[tuple[str, ...], FailingCase] = {}  # different bugs that were met on the way
        self._worker = worker
        self._exports_left = _ATTEMPTS
        self._shows_when_screened: bool | None = None  # unknown until the best is a program that can be
        self._tried = {self.program.digest}
        self._values: dict[tuple[str, int], dict[str, Tensor]] = {}
        self._attempts_left = _ATTEMPTS_AT_A_HANG if failing.failure.symptom == Symptom.TIMEOUT else _ATTEMPTS

    @property
    def best(self) -> FailingCase:
        return self._best

    @property
    def program(self) -> Program:
        return self.best.case.program

    def _values_of(self, run: int) -> dict[str, Tensor]:
        key = self.program.digest, run
        if key not in self._values:
            self._values[key] = self._trace(run) or {}
        return self._values[key]

    def _trace(self, run: int) -> dict[str, Tensor] | None:
        return self._worker.attempt(in_eager.values_of, self.program, run)

    def run(self, passes: Sequence[ShrinkPass], exports: int = _ATTEMPTS) -> None:
        """Until a whole round of the passes brings nothing. After a success, a pass goes on from where it was.

        After so many `exports`, only candidates that need no export of their own are tried.
        """
        self._exports_left = exports
        place: Place | None = (0, 0)
        while place and self._attempts_left > 0:
            place = self._first_success(self._candidates(passes, place))

    def adopt(self, candidate: Program, control: Program | None = None) -> bool:
        """Go on from a program that need not be simpler, if it fails alike, and the `control` does too."""
        found = self.fails_alike(candidate)
        if found is None or (control is not None and not self.fails_alike(control)):
            return False
        self._best = found
        return True

    def fails_alike(self, candidate: Program) -> FailingCase | None:
        if self._attempts_left <= 0 or not _is_whole(candidate):
            return None
        case, failure = self.best.case.with_program(candidate), self.best.failure
        judgement = self._judge(case)
        if not judgement.rejected:
            self._attempts_left -= 1
        if same := judgement.like(failure):
            found = FailingCase(case, same, judgement.traits_of(same))
            return found if self.admits(found) else None
        for bug in judgement.bugs:
            self.others.setdefault(bug.identity, FailingCase(case, bug, judgement.traits_of(bug)))
        return None

    def _judge(self, case: Case) -> Judgement:
        """Without the capture, once the failure is seen not to need it."""
        worker, failure = self._worker, self.best.failure
        if self._shows_when_screened is None and self.program.is_traceable:
            self._shows_when_screened = bool(worker.screen(self.best.case, failure.backends, failure).like(failure))
        if self._shows_when_screened:
            return worker.screen(case, failure.backends, failure)
        return worker.judge(case, failure.backends, quick=True, until=failure)

    def problem(self) -> Problem:
        failure = self.best.failure
        run = None if failure.symptom in DEATHS else failure.run
        problem = Problem(self.program, self.spellings, self._values_of, run)
        if failure.mismatch is None:
            return problem
        return replace(problem, wrong_output=failure.mismatch.output, wrong_element=failure.mismatch.element)

    def _candidates(self, passes: Sequence[ShrinkPass], start: Place) -> Iterator[tuple[Place, Program]]:
        """The untried programs that are simpler than the best, once around the passes."""
        first, skipped = start
        best, problem, offered = self.program, self.problem(), set()
        for turn in range(first, first + len(passes) + 1):
            candidates = enumerate(passes[turn % len(passes)](problem))
            for position, untidy in islice(candidates, skipped if turn == first else 0, None):
                if untidy.calls is best.calls and (untidy.leaves, untidy.outputs) == (best.leaves, best.outputs):
                    continue  # most changes of a value change nothing, and this is the cheapest way to tell
                candidate = self._with_fitting_layers(untidy.tidy())
                is_new = candidate.digest not in self._tried and candidate.digest not in offered
                if is_new and _is_whole(candidate) and is_simpler(candidate, best, self.spellings):
                    offered.add(candidate.digest)
                    yield (turn % len(passes), position), candidate

    def _with_fitting_layers(self, candidate: Program) -> Program:
        """A pass may change a layer's arguments, but only PyTorch knows which state goes with them."""
        known = {layer.digest for layer in self.program.layers}
        if all(layer.digest in known for layer in candidate.layers):
            return candidate
        return self._worker.attempt(in_eager.with_fitting_layers, candidate) or self.program

    def _first_success(self, candidates: Iterator[tuple[Place, Program]]) -> Place | None:
        for place, candidate in candidates:
            if self._attempts_left <= 0:
                break
            if candidate.form != self.program.form:
                if self._exports_left <= 0:
                    continue
                self._exports_left -= _COST_OF_DYNAMIC_AXES if candidate.is_dynamic else 1
            self._tried.add(candidate.digest)
            if self.adopt(candidate):
                return place
        return None


class FaithfulShrinker(Shrinker):
    """For a piece of a user's model. Its dtypes stay, and it gains nothing odd that could bring on another bug."""

    def run(self, passes: Sequence[ShrinkPass], exports: int = _ATTEMPTS) -> None:
        super().run([one for one in passes if one not in (tensors.simplify_dtypes, tensors.leap)], exports)

    def fails_alike(self, candidate: Program) -> FailingCase | None:
        found = super().fails_alike(candidate)
        return found if found and _oddities(found) <= _oddities(self.best) else None


def _oddities(failing: FailingCase) -> set[Trait]:
    return {trait for traits in failing.traits.values() for trait in traits if isinstance(trait, Trait)} - WEAK_TRAITS


def _is_whole(program: Program) -> bool:
    return bool(program.calls and program.outputs)
