"""Shrinking hides the harm. This looks for the case of the same cause that is most like a real model's."""

from collections.abc import Iterable
from dataclasses import replace

from corpus import identity
from corpus.corners import Corner, corners_of
from corpus.findings import Specimen
from corpus.impact import OLDEST_USUAL_OPSET, hides_the_harm, rate
from corpus.numbers import error_of, is_off_alike, is_slight
from fuzzer.triage.onnx_pieces import with_its_nodes
from fuzzer.workers.toolchain import Toolchain
from generators.grow import ordinary
from generators.program.program import Program
from oracles.blame.decide import blame
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.results.blame import Blame, Pass
from oracles.results.failures import DEATHS, SILENT, Symptom
from oracles.results.installed import ExporterInfo

_SIZES_TRIED = 2  # of those that PyTorch accepts, since each costs an export
_ODD_VALUES = {Corner.NOT_FINITE, Corner.HUGE_VALUES, Corner.TINY_VALUES, Corner.NEGATIVE_ZERO}


def with_an_ordinary_case(worker: WorkerClient, specimen: Specimen, toolchain: Toolchain) -> Specimen:
    program, failure = specimen.case.subject.program, specimen.failure
    if program is None or failure.symptom == Symptom.TIMEOUT or specimen.rate < 1:
        return specimen
    search = _Search(worker, specimen, toolchain.witnesses)
    exporter = toolchain.inventory.exporter(specimen.case.exporter)
    search.move_to_a_usual_opset(exporter)
    spares_the_default = search.best.case.opset != exporter.default_opset and not search.fails_at(
        exporter.default_opset
    )
    if program.run_count == 1 and not program.is_dynamic and failure.symptom not in DEATHS:
        search.leave_the_corners()
        if not corners_of(search.best):
            search.enlarge()
            search.find_the_largest_error()
    return replace(specimen, ordinary=search.confirmed(), spares_the_default_opset=spares_the_default)


class _Search:
    def __init__(self, worker: WorkerClient, minimal: Specimen, witnesses: tuple[str, ...]) -> None:
        self._worker, self._minimal, self._witnesses = worker, minimal, witnesses
        self.best = minimal
        self._accepted = 0  # programs that PyTorch has run

    @property
    def _program(self) -> Program:
        return self.best.case.program

    def move_to_a_usual_opset(self, exporter: ExporterInfo) -> None:
        case = self.best.case
        steps_back = [opset for opset in (13, OLDEST_USUAL_OPSET) if opset > case.opset and opset in exporter.opsets]
        for opset in (exporter.default_opset, *steps_back):
            if opset == case.opset or self._adopt(self._failing(replace(case, opset=opset))):
                return

    def fails_at(self, opset: int) -> bool:
        """With an error of the same sort, which a newer node may word otherwise."""
        failure = self.best.failure
        if failure.symptom in SILENT:
            return False
        judgement = self._worker.judge(replace(self.best.case, opset=opset), failure.backends, quick=True)
        return any((bug.symptom, bug.node) == (failure.symptom, failure.node) for bug in judgement.bugs)

    def leave_the_corners(self) -> None:
        """Shrinking has tried each step alone, and held the kind of failure fixed. These take several at once."""
        corners, program = set(corners_of(self.best)), ordinary.in_float32(self._program)
        if self.best.failure.symptom != Symptom.VALUE:
            return
        if corners & _ODD_VALUES:
            self._adopt_the_worst(ordinary.with_tamer_values(program))
        elif program != self._program:
            self._adopt_the_worst([program, ordinary.with_zeros(program), *ordinary.with_plain_values(program)])

    def enlarge(self) -> None:
        limit = self._accepted + _SIZES_TRIED
        for larger in dict.fromkeys(ordinary.at_real_sizes(self._program)):
            if larger != self._program and self._adopt(self._failing(self.best.case.with_program(larger))):
                return
            if self._accepted >= limit:
                return

    def find_the_largest_error(self) -> None:
        if self.best.failure.symptom != Symptom.VALUE:
            return
        self._adopt_the_worst(ordinary.with_plain_values(self._program))
        mismatch = self.best.failure.mismatch
        if mismatch is None or not is_slight(mismatch):
            return
        # What is left on zeros is a constant of the program. Division keeps a relative error, and so invents none.
        on_zeros = self._failing(self.best.case.with_program(ordinary.with_zeros(self._program)))
        if on_zeros and on_zeros.failure.mismatch and self._has_the_same_cause(on_zeros):
            for division in ordinary.as_a_divisor(on_zeros.case.program, on_zeros.failure.mismatch.output):
                found = self._failing(self.best.case.with_program(division))
                if found and found.failure.mismatch and not is_slight(found.failure.mismatch):
                    self.best = found
                    return

    def confirmed(self) -> Specimen | None:
        """None if there is nothing to add to the minimal case. What raises the impact has to show without shortcuts."""
        if self.best is self._minimal:
            return None
        found = replace(self.best, blame=Blame(self._minimal.blame.project))
        if rate(replace(self._minimal, ordinary=found)).points == rate(self._minimal).points:
            return found
        again = self._worker.judge(found.case, found.failure.backends, until=found.failure)
        return found if again.like(found.failure) else None

    def _failing(self, case: Case) -> Specimen | None:
        """If it fails alike, and looks no milder than the best."""
        judgement = self._worker.judge(case, self.best.failure.backends, quick=True, until=self.best.failure)
        self._accepted += not judgement.rejected
        failure = judgement.much_like(self.best.failure)
        if failure is None:
            return None
        found = replace(self.best, case=case, failure=failure, traits=judgement.traits_of(failure))
        is_milder = hides_the_harm(replace(found, ordinary=self.best))
        return None if is_milder or not set(corners_of(found)) <= set(corners_of(self.best)) else found

    def _adopt_the_worst(self, programs: Iterable[Program]) -> None:
        failing = filter(None, (self._failing(self.best.case.with_program(one)) for one in dict.fromkeys(programs)))
        worst = max(failing, key=_gravity, default=None)
        if worst and _gravity(worst) >= _gravity(self.best):
            self._adopt(worst)

    def _adopt(self, found: Specimen | None) -> bool:
        if found is None or not self._has_the_same_cause(found):
            return False
        self.best = found
        return True

    def _has_the_same_cause(self, found: Specimen) -> bool:
        """A case that would raise the impact has to prove it: an op may well have two bugs."""
        if not hides_the_harm(replace(self.best, ordinary=found)):
            return True
        ours, theirs = self._minimal.blame, blame(self._worker, found.case, found.failure, self._witnesses)
        if identity.signature(with_its_nodes(self._worker, replace(found, blame=theirs))) == identity.signature(
            self._minimal
        ):
            return True
        if _place(ours) != _place(theirs):
            return False
        minimal, other = self._minimal.failure.mismatch, found.failure.mismatch
        if isinstance(ours.site, Pass) or (minimal and other and is_off_alike(minimal, other)):
            return True
        # A function may well treat each dtype in its own way.
        return found.dtypes == self._minimal.dtypes and bool(ours.site or (ours.fault and ours.fault.name))


def _gravity(specimen: Specimen) -> tuple[int, float]:
    mismatch = specimen.failure.mismatch
    return -len(corners_of(specimen)), error_of(mismatch) if mismatch else 0.0


def _place(blamed: Blame) -> tuple[object, ...]:
    return blamed.project, blamed.site, blamed.fault and blamed.fault.name
