"""Looks for the cures under which a user's model passes, one fault after another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.models.checked import Problem
from fuzzer.models.fix_cures import Fault, broad_cures, narrow_cures
from fuzzer.models.input_search import Budget, search
from fuzzer.models.problems import problems_of
from fuzzer.workers.toolchain import Toolchain
from generators.program.program import Tensor
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import SILENT, STEP_ERRORS, Failure, Judgement, Kind, Symptom, Verdict
from oracles.workarounds.cures import Cures, OtherExporter, Rewritten, cured

_MOST_CURES = 8  # in one export
_MOST_NARROW_TRIES = 24  # for one exporter
# Each hides those after it. A wrong result comes last of all.
_ERRORS_IN_ORDER = (*STEP_ERRORS, Symptom.INVALID_MODEL, Symptom.CRASH, Symptom.TIMEOUT, Symptom.RUNTIME_ERROR)


@dataclass(frozen=True)
class Outcome:
    """Of judging a case on all inputs."""

    inputs_judged: int = 0  # none, unless it has passed
    case: Case | None = None  # with the inputs on which it has failed
    failures: tuple[Failure, ...] = ()


@dataclass(frozen=True)
class Standard:
    """What a workaround must pass: the model's own inputs, those that broke it, and a new search."""

    backends: tuple[str, ...]
    breaking_inputs: tuple[tuple[Tensor, ...], ...]
    budget: Budget
    open_points: frozenset[Kind] = frozenset()  # these two are what could not be compared in the model as it is
    caveats: frozenset[str] = frozenset()

    def hold(self, worker: WorkerClient, case: Case) -> Outcome:
        judgements = []
        for one in (case, *(replace(case, inputs=inputs) for inputs in self.breaking_inputs)):
            judgements.append(worker.judge(one, self.backends, quick=True))
            if not self._is_a_pass(judgements[-1]):
                failures = judgements[-1].failures
                return Outcome(0, one, tuple(other for other in failures if other.verdict != Verdict.UNSPECIFIED))
        found = search(worker, case, self.backends, judgements[0], self.budget)
        if found and found.breaks:
            return Outcome(0, found.breaks[0].case, (found.breaks[0].failure,))
        return Outcome(sum(judgement.inputs_judged for judgement in judgements) + (found.judged if found else 0))

    def _is_a_pass(self, judgement: Judgement) -> bool:
        """A cure must not hide a difference behind an open point. So all may stay open that was, and no more."""
        is_excused = all(
            one.verdict == Verdict.UNSPECIFIED and one.kind in self.open_points for one in judgement.failures
        )
        return is_excused and judgement.inputs_judged > 0 and self.caveats.issuperset(judgement.caveats)


class CureSearch:
    def __init__(
        self, worker: WorkerClient, toolchain: Toolchain, case: Case, standard: Standard, scratch: Path
    ) -> None:
        self._worker, self._toolchain, self._case, self._standard = worker, toolchain, case, standard
        self._scratch, self._tries_left = scratch, _MOST_NARROW_TRIES
        self.tried = 0

    def passing(self, problems: Sequence[Problem]) -> Iterator[Cures]:
        """The least invasive first. The worker has just judged each, when it is yielded."""
        if len(problems) > 1 and any(problem.verdict == Verdict.GAP for problem in problems):
            # A plain run stops at one refusal, so only that one can be seen to go.
            faults = self._faults_in((), self._standard.hold(self._worker, cured(self._case, ())))
        else:
            faults = [Fault.of(problem, self._scratch) for problem in problems]
        yield from self._adding_to((), sorted(faults, key=lambda fault: fault.piece is None))
        further: list[tuple[Cures, Outcome]] = []
        for cure in broad_cures(self._toolchain.inventory, self._case):
            outcome = self._try((cure,))
            if outcome.inputs_judged:
                yield (cure,)
            elif isinstance(cure, OtherExporter):
                further.append(((cure,), outcome))
        for cures, outcome in further[:1]:  # the other exporter has faults of its own
            self._tries_left = _MOST_NARROW_TRIES
            yield from self._adding_to(cures, self._faults_in(cures, outcome))

    def _adding_to(self, cures: Cures, faults: Sequence[Fault]) -> Iterator[Cures]:
        """A cure that rids the model of the first fault stays, while the others are worked on."""
        if not faults or len(cures) == _MOST_CURES:
            return
        first, *others = faults
        setbacks: list[tuple[Cures, Outcome]] = []
        for cure in narrow_cures(self._worker, self._case, cures, first):
            more = (*cures, cure)
            if self._tries_left == 0:
                return
            # Beside other faults, the whole model is wrong either way, and only the piece can tell.
            if others and first.piece and self._fails(first.piece, more):
                continue
            self._tries_left -= 1
            outcome = self._try(more)
            if outcome.inputs_judged:
                yield more
            elif (others and first.piece) or _has_gone(first.failure, outcome):
                left = [other for other in others if other.piece and self._fails(other.piece, more)]
                yield from self._adding_to(more, left or self._faults_in(more, outcome))
            elif isinstance(cure, Rewritten) and cure.rewrite.brings_other_ops and _is_hidden(first.failure, outcome):
                setbacks.append((more, outcome))
        for more, outcome in setbacks:  # the ops that a decomposition has brought may have cures of their own
            yield from self._adding_to(more, self._faults_in(more, outcome))

    def _try(self, cures: Cures) -> Outcome:
        self.tried += 1
        return self._standard.hold(self._worker, cured(self._case, cures))

    def _fails(self, piece: Case, cures: Cures) -> bool:
        failures = self._worker.judge(cured(piece, cures), self._standard.backends, quick=True).failures
        return any(failure.verdict != Verdict.UNSPECIFIED for failure in failures)

    def _faults_in(self, cures: Cures, outcome: Outcome) -> list[Fault]:
        if outcome.case is None or not outcome.failures:
            return []
        failure = outcome.failures[0]
        # An error names its op. For a wrong result, the model is cut down, and its pieces come without the cures.
        problems = problems_of(self._worker, outcome.case, failure, self._toolchain, reduces=failure.symptom in SILENT)
        faults = [Fault.of(problem, self._scratch) for problem in problems]
        return [fault for fault in faults if fault.piece is None or self._fails(fault.piece, cures)]


def _has_gone(failure: Failure, outcome: Outcome) -> bool:
    """Whether the model gets at least as far, and fails in another way. Of a wrong result, that cannot be told."""
    is_the_same = any(
        other.identity == failure.identity and (other.has_model or other.message == failure.message)
        for other in outcome.failures
    )
    return failure.symptom in _ERRORS_IN_ORDER and not is_the_same and not _is_hidden(failure, outcome)


def _is_hidden(failure: Failure, outcome: Outcome) -> bool:
    """Whether the model no longer gets as far as the failure."""
    order = [*_ERRORS_IN_ORDER, failure.symptom]
    return any(other.symptom in order[: order.index(failure.symptom)] for other in outcome.failures)
