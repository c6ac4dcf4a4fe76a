"""Finds the first stage of an export that goes wrong, and the function or pass within it. Runs in a worker."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.blame import experiments
from oracles.blame.library_habits import innermost_function, site_in_the_exporter
from oracles.blame.lone_ops import LoneOps, WrongOp, as_array
from oracles.cases import Case
from oracles.checks.compare import compare
from oracles.exporters.watching import OpRun, TorchProgram, WatchedExport, Work
from oracles.onnx_graphs import graphs
from oracles.pipeline.backend_runs import try_backend
from oracles.pipeline.judging import judge_loaded
from oracles.pipeline.loaded_case import LoadedCase, load, load_torch_model
from oracles.results.blame import (
    EXPORTER,
    IMPLICIT_CASTS_PASS,
    Blame,
    ExportStage,
    Fault,
    Function,
    Machinery,
    NamedCause,
    Pass,
    Site,
)
from oracles.results.failures import SILENT, Failure, Flaw, Verdict
from oracles.results.outputs import Output
from oracles.stages import Stage, StepFailed, during


def first_wrong_stage(case: Case, failure: Failure) -> list[Blame]:
    """For a bare export. Nothing, if no stage can be shown to be wrong."""
    watched = load_torch_model(case).watch()
    if watched is None:
        return []
    search = _Search(case, failure, watched)
    with torch.no_grad():
        found = search.where_it_raises() if watched.has_raised else search.in_pytorch() or search.in_onnx()
    return [found] if found else []


def fault_beyond_doubt(case: Case, failure: Failure) -> list[Blame]:
    """For a bare export that ONNX Runtime alone runs: a fault that shows in PyTorch, or in `onnx.reference` too."""
    watched = load_torch_model(case).watch()
    if watched is None or watched.has_raised:
        return []
    search = _Search(case, failure, watched)
    with torch.no_grad():
        found = search.in_pytorch() or search.in_both_witnesses()
    return [found] if found else []


def fault_after_the_optimizer(case: Case, failure: Failure) -> list[Blame]:
    """An exporter goes on after it has called its optimizer, and may spoil a model that was valid until then."""
    watched = load_torch_model(case).watch()
    found = watched and _Search(case, failure, watched).guilty_pass(is_in_the_model=False)
    return [found] if found else []


class _Search:
    def __init__(self, case: Case, failure: Failure, watched: WatchedExport) -> None:
        self._case, self._failure, self._watched = case, failure, watched
        self._subject = load_torch_model(case)
        self._inputs = self._subject.inputs[failure.run]

    def where_it_raises(self) -> Blame:
        work, raiser = self._watched.at_work, self._failure.raised_in
        blame = self._blame(work, "")
        if raiser is None or blame.fault is None:
            return blame
        locations = tuple({one.function: one for one in (*blame.translators, raiser)}.values())
        locations = tuple(sorted(locations, key=lambda one: one != raiser))
        fault = replace(blame.fault, name=raiser.function)
        return replace(blame, site=Function(raiser.function), translators=locations, fault=fault)

    # The stages that leave a program for PyTorch

    def in_pytorch(self) -> Blame | None:
        programs = self._watched.programs()
        if self._is_right(programs[-1]) is not False:
            return None
        guilty = next(program for program in programs if program is programs[-1] or self._is_wrong(program))
        seen = "The captured graph is right when PyTorch runs it"
        for variant in guilty.variants():
            if self._is_right(variant):
                cure = f"It stays right if only {variant.maker.op} is left whole."
                return self._blame(variant.maker, f"{seen}, and wrong after decomposition. {cure}", is_confirmed=True)
        work = guilty.maker
        with during(Stage.EAGER), suppress(StepFailed):
            work = guilty.first_departure(self._inputs) or work
        if guilty is programs[0]:
            return self._blame(work, "The captured graph is already wrong when PyTorch runs it.")
        reason = f"{seen}, and wrong after {work.name or 'decomposition'}. {guilty.remark}".strip()
        return self._blame(work, reason, is_confirmed=bool(work.name))

    def _is_wrong(self, program: TorchProgram) -> bool:
        """One that runs on the example and not on these inputs has been frozen to the example."""
        is_right = self._is_right(program)
        if is_right is None and self._failure.run:
            return self._is_right(program, run=0) is True
        return is_right is False

    def _is_right(self, program: TorchProgram, run: int | None = None) -> bool | None:
        """None if PyTorch does not run it. Wrong values explain no error, and no invalid model."""
        run = self._failure.run if run is None else run
        try:
            with during(Stage.EAGER):
                arrays = [
                    as_array(one)
                    for one in program.run(self._subject.inputs[run])
                    if isinstance(one, torch.Tensor | int | float)
                ]
        except StepFailed:
            return None
        has_values = self._failure.symptom in SILENT
        outputs = [Output(array.dtype.name, array.shape, array if has_values else None) for array in arrays]
        expected = self._subject.expected[run]
        difference = compare(expected, outputs, lambda: self._subject.spread(run))
        if difference and difference.kind == Flaw.OUTPUT_COUNT and self._failure.kind != Flaw.OUTPUT_COUNT:
            return None
        return difference is None or difference.verdict != Verdict.BUG

    # The stages that leave ONNX nodes

    def in_onnx(self) -> Blame | None:
        if self._failure.kind == Flaw.TYPE_TOO_NEW:  # no function could have done better
            return self._blame(Work(ExportStage.TRANSLATE), "")
        if (ops := self._lone_ops()) is None:
            return None
        if ops.failure_of_the_whole is None:
            return self._false_claim(ops.runs) or self.guilty_pass(is_in_the_model=False) or self._at_the_end()
        if guilty := self.guilty_pass(is_in_the_model=True):
            return guilty
        cure = ops.first_cure()
        op = cure or next((op for op in ops.wrong if self._is_alike(op.failure)), None)
        if op is None:
            return self._false_claim(ops.runs)
        before = [run for run in ops.runs if run is not op.run and run.results.keys() & op.reads]
        return self._false_claim(before) or self._wrong_op(op, is_confirmed=op is cure)

    def in_both_witnesses(self) -> Blame | None:
        ops = self._lone_ops()
        cure = ops.first_cure() if ops and ops.failure_of_the_whole else None
        second = cure and try_backend(cure.model, cure.inputs, REFERENCE)
        if not (cure and second and second.mismatch and second.mismatch == cure.failure.mismatch):
            return None
        blame = self._wrong_op(cure, is_confirmed=True)
        return replace(blame, evidence=(*blame.evidence, "onnx.reference gives the same wrong result for those nodes."))

    def _lone_ops(self) -> LoneOps | None:
        with suppress(StepFailed):
            return self._watched.model and LoneOps(self._watched, self._inputs, load(self._case), self._failure)
        return None

    def _is_alike(self, failure: Failure) -> bool:
        """A minimal program has no faults to spare. A whole model may have some that do no harm."""
        whole = self._failure
        return not self._case.subject.script or (failure.symptom, failure.node) == (whole.symptom, whole.node)

    def guilty_pass(self, is_in_the_model: bool) -> Blame | None:
        for work, switched_off in self._watched.passes(is_in_the_model):
            with suppress(StepFailed):
                with switched_off:
                    subject = self._subject.exported_again()
                # Without its names, a model's inputs cannot be told apart.
                can_run = len(subject.graph_feeds(subject.model)) == len(graphs.real_inputs(subject.model))
                backends = [FAST_WITNESS] if can_run else []
                bugs = judge_loaded(self._case, LoadedCase(subject, ()), backends).bugs
                if not bugs and (can_run or not self._failure.backend):
                    return self._blame(work, f"It does not fail if only {work.name} is left out.", is_confirmed=True)
        return None

    def _false_claim(self, runs: Sequence[OpRun]) -> Blame | None:
        claim = next((run.false_claim for run in runs if run.false_claim), None)
        if claim is None:
            return None
        work = claim.claimant
        return self._blame(work, f"The result of {work.op} is taken to be {claim.claimed}, and it is {claim.actual}.")

    def _at_the_end(self) -> Blame | None:
        """The nodes are right, so what is left is what the model declares."""
        site, locations = experiments.translators(self._case, self._failure)
        reason = "The ONNX nodes give the expected result, once the types that the exporter declares are taken off."
        name = site.key if isinstance(site, NamedCause) else ""
        return replace(self._blame(Work(ExportStage.FINISH, name), reason), site=site, translators=locations)

    def _wrong_op(self, op: WrongOp, is_confirmed: bool) -> Blame:
        work = op.work
        if work.stage != ExportStage.TRANSLATE:
            lost = "is translated as an op that keeps no dtype" if work is op.run.misleader else "is lost on the way"
            return self._blame(work, f"The traced graph is right, and its write by {work.op} {lost}.", is_confirmed)
        reason = f"The ONNX nodes of {work.op} go wrong by themselves, on the values that reach it in PyTorch."
        if is_confirmed:
            reason += " With PyTorch's result in their place, the failure goes."
        # Alone, a malformed node may first be met by a backend, which does not name it as the checker does.
        failure = replace(op.failure, node=op.failure.node or self._failure.node)
        facts = experiments.export_facts(failure, work.made, self._subject, op.model, op.inputs.expected or ())
        site, functions = site_in_the_exporter(facts)
        if site == NamedCause(Machinery.IMPLICIT_CASTS):
            casts = replace(work, stage=ExportStage.OPTIMIZE, name=IMPLICIT_CASTS_PASS)
            return self._blame(casts, reason, is_confirmed)
        inner = innermost_function(work.made) or work.location
        blame = self._blame(replace(work, name=inner.function if inner else ""), reason, is_confirmed)
        locations = (*functions, *filter(None, [inner]))
        return replace(blame, site=site, translators=tuple({one.function: one for one in locations}.values()))

    def _blame(self, work: Work, reason: str, is_confirmed: bool = False) -> Blame:
        line = self._subject.line_in(work.origin)
        module = self._subject.user_module(replace(self._failure, user_line=line)) if line else ""
        translator = work.location if work.stage == ExportStage.TRANSLATE else None
        fault = Fault(work.stage, work.name, work.op, is_confirmed, line, module, translator)
        locations = (work.location,) if work.location else ()
        return Blame(EXPORTER, (reason,) if reason else (), _site_of(work), translators=locations, fault=fault)


def _site_of(work: Work) -> Site | None:
    """A translating function has many faults, which only their circumstances tell apart."""
    if work.site:
        return work.site
    if work.name == IMPLICIT_CASTS_PASS:
        return NamedCause(Machinery.IMPLICIT_CASTS)
    if not work.name or work.stage == ExportStage.TRANSLATE:
        return None
    return Function(work.name) if work.location else Pass(work.name)
