"""Puts one case through the oracles. Runs in a worker."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from generators.eager.execution import Rejected
from oracles import messages
from oracles.backends.base import Backend
from oracles.backends.registry import BACKENDS, FAST_WITNESS, REFERENCE
from oracles.backends.running import node_values
from oracles.cache import Recent
from oracles.cases import Case, Step
from oracles.checks import spec
from oracles.checks.compare import compare
from oracles.checks.interface import changed_interface, still_takes_the_feeds
from oracles.checks.tolerance import Spread
from oracles.checks.unrunnable import makers_fault
from oracles.exporters.freezing import Freeze
from oracles.exporters.registry import EXPORTERS
from oracles.onnx_graphs import graphs
from oracles.pipeline.backend_runs import BackendRun, run_backend, try_backend
from oracles.pipeline.corroboration import accepts_invalid, corroborate
from oracles.pipeline.fit_for_a_transform import why_it_tests_no_transform
from oracles.pipeline.implied_steps import ways_to_run
from oracles.pipeline.loaded_case import LoadedCase, load
from oracles.refusals import diagnose_transform
from oracles.results.blame import EXPORTER, MODEL
from oracles.results.failures import (
    TYPE_FLAWS,
    CodeLocation,
    Depth,
    Failure,
    Flaw,
    Judgement,
    Miscomputed,
    Symptom,
    Verdict,
    Wording,
)
from oracles.results.outputs import Output
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.base import InputSet
from oracles.subjects.opinions import claims_of
from oracles.subjects.source_lines import line_in_frames

_before: Recent[Judgement] = Recent()  # a campaign gives one model to many transforms


def judge(case: Case, backends: Sequence[str], quick: bool = False, until: Failure | None = None) -> Judgement:
    """Given `until`, it ends once that failure has shown."""
    return _judge(case, backends, until, quick, traced=False)


def screen(case: Case, backends: Sequence[str], until: Failure | None = None) -> Judgement:
    """The quickest judgement. A static program's export skips its capture."""
    return _judge(case, backends, until, quick=True, traced=True)


def _judge(case: Case, backends: Sequence[str], until: Failure | None, quick: bool, traced: bool) -> Judgement:
    try:
        loaded = load(case, quick, traced)
    except Rejected as reason:
        return Judgement(rejected=str(reason) or "PyTorch rejects the program")
    if (before := loaded.before) and case.subject.program:
        names = tuple(dict.fromkeys([FAST_WITNESS.name, *backends]))
        hearing = _Hearing(replace(case, steps=(), is_spelled_out=False), before, quick=True, until=None)
        untransformed = _before.fetch((before, names), partial(hearing.judgement, [BACKENDS[name] for name in names]))
        if why := why_it_tests_no_transform(loaded, before, untransformed):
            return Judgement(rejected=why)
    return _Hearing(case, loaded, quick, until).judgement([BACKENDS[name] for name in backends])


def judge_loaded(case: Case, loaded: LoadedCase, backends: Sequence[Backend]) -> Judgement:
    """For a model that an experiment has made in its own way."""
    return _Hearing(case, loaded, quick=True, until=None).judgement(backends)


def describe(case: Case, has_model: bool) -> Judgement:
    """For a case that takes its worker down: what can be said without a backend, or even without a model."""
    subject = load(case).subject
    can_be_checked = has_model and not case.is_a_graph  # which has passed the checks, and whose vote would die again
    judgement = judge(case, (), quick=True) if can_be_checked else Judgement(operand_dtypes=subject.operand_dtypes())
    return replace(judgement, traits={0: subject.traits()})


class _Hearing:
    """Observes everything: a gap or an open point on one input set or in one configuration ends nothing."""

    def __init__(self, case: Case, loaded: LoadedCase, quick: bool, until: Failure | None) -> None:
        self._case, self._loaded, self._quick, self._until = case, loaded, quick, until
        self._failures: dict[tuple[str, ...], Failure] = {}
        self._depths: dict[str, Depth] = {}
        self._caveats: list[str] = []
        self._runs: set[int] = set()

    def judgement(self, backends: Sequence[Backend]) -> Judgement:
        subject = self._loaded.subject
        try:
            _ = self._loaded.model
        except StepFailed as error:
            failure = diagnose_transform(error) if error.project else EXPORTERS[self._case.exporter].diagnose(error)
            if not self._quick:  # a traceback takes as long to format as a small model to export
                failure = replace(failure, details=messages.format_traceback(messages.root_cause(error)))
            self._add(failure, error)
        else:
            self._hear_the_model(backends)
        failures = tuple(sorted(self._failures.values(), key=lambda failure: failure.verdict != Verdict.BUG))
        traits = {run: subject.traits(run) for run in {failure.run for failure in failures}}
        return Judgement(
            failures,
            self._depths,
            traits,
            subject.operand_dtypes(),
            caveats=tuple(self._caveats),
            inputs_judged=len(self._runs),
        )

    def _add(self, failure: Failure, error: StepFailed | None = None) -> None:
        if failure.verdict == Verdict.BUG and (limit := self._loaded.subject.stated_limit(failure)):
            failure = Failure(
                Verdict.GAP, Symptom.EXPORT_ERROR, Wording(messages.normalize(limit)), messages.headline(limit)
            )
        if failure.identity not in self._failures:
            line = failure.user_line or self._loaded.subject.user_line(failure, error)
            self._failures[failure.identity] = replace(failure, user_line=line)

    def _hear_the_model(self, backends: Sequence[Backend]) -> None:
        if misfit := self._loaded.subject.misfit():
            self._add(misfit)
            return
        if (before := self._loaded.before) and (change := changed_interface(before.model, self._loaded.model)):
            self._add(change)
            if not still_takes_the_feeds(before.model, self._loaded.model):
                return
        may_break_the_spec = self._loaded.subject.is_held_to_the_spec or before is not None
        needs_a_check = may_break_the_spec and not self._case.inputs  # its own have come first
        flaw = _check_model(self._loaded) if needs_a_check else None
        if flaw is None:
            for backend in backends:
                self._hear(backend)
            return
        self._add(flaw)
        if self._case.subject.script and (error := _consequence(self._loaded, flaw)):
            self._add(error)
        if flaw.kind not in TYPE_FLAWS:
            return
        for backend in (backend for backend in backends if backend is not REFERENCE):
            failures = self._run(self._loaded.input_sets[0], backend).failures
            if failure := accepts_invalid(self._loaded, failures, flaw):
                self._add(failure)

    def _hear(self, backend: Backend) -> None:
        plain: dict[int, Sequence[Failure]] = {}  # by input set, without the optimizer
        for optimizer in ways_to_run(self._case, backend):
            takes_the_model = bool(self._case.inputs)
            for inputs in self._loaded.input_sets:
                before = plain.get(inputs.index, ())
                if any(failure.verdict == Verdict.BUG for failure in before):
                    continue  # with the optimizer on, it would be the same bug under another name
                run = self._run(inputs, backend, optimizer)
                failures = _beyond(before, run.failures) if optimizer else run.failures
                if takes_the_model and self._case.subject.script:  # and eager PyTorch takes these inputs
                    failures = list(map(_gap_as_bug, failures))
                for failure in failures:
                    self._weigh(inputs, backend, failure)
                if run.refused_range and not takes_the_model:  # once, with the model's own first inputs
                    self._add(run.refused_range)
                if self._until and self._until.identity in self._failures:
                    return
                if run.caveat:
                    self._caveats.append(f"{backend.name}: {run.caveat}")
                plain[inputs.index] = failures
                takes_the_model = takes_the_model or run.depth is not None

    def _run(self, inputs: InputSet, backend: Backend, optimizer: Step | None = None) -> BackendRun:
        run = run_backend(self._loaded.model, inputs, backend, optimizer)
        if run.depth:
            self._depths[backend.name] = run.depth
            self._runs.add(inputs.index)
        return run

    def _weigh(self, inputs: InputSet, backend: Backend, failure: Failure) -> None:
        if failure.identity in self._failures and not self._case.subject.script:
            return  # the second opinions are costly, and would add nothing
        if tool := _tool_that_fails_its_runtime(self._loaded, inputs, backend, failure):
            failure = replace(failure, verdict=Verdict.BUG, project=tool)
        if failure.verdict == Verdict.BUG:
            failure = corroborate(self._loaded, inputs, backend, failure)
        elif failure.verdict == Verdict.GAP and (fault := fault_behind_a_refusal(self._case, self._loaded, failure)):
            failure = replace(failure, verdict=Verdict.BUG, node=fault[0])
        freeze = inputs.freeze() if failure.verdict != Verdict.UNSPECIFIED else None
        if freeze is None:
            self._add(failure)
        elif self._case.subject.script or _is_the_exporters(freeze, failure):  # a user's input is never dropped
            self._add(_specialized(failure, freeze, inputs.label))
        else:
            self._caveats.append(f"input set {inputs.index}: the export holds only where {freeze.condition}")


def _tool_that_fails_its_runtime(loaded: LoadedCase, inputs: InputSet, backend: Backend, failure: Failure) -> str:
    """A runtime's own tool answers for a model that the runtime will not run, whatever the spec says of it."""
    tools = [rewriter.project for _, rewriter in loaded.rewriters if rewriter.made_for == backend.name]
    if not tools or not loaded.before or failure.symptom != Symptom.RUNTIME_ERROR or failure.optimized:
        return ""
    earlier = run_backend(loaded.before.model, loaded.before.input_sets[inputs.index], backend)
    return "" if earlier.depth is None else tools[-1]


def _beyond(plain: Sequence[Failure], optimized: Sequence[Failure]) -> list[Failure]:
    """What a run with the optimizer shows that the run without it has not."""
    if _is_refused(plain):  # without a plain run to lean on, an error may be just that refusal in other words
        return [failure for failure in optimized if failure.symptom != Symptom.RUNTIME_ERROR]
    # It had the kernels until its optimizer changed the graph.
    return [_gap_as_bug(failure) for failure in optimized if all(failure.kind != other.kind for other in plain)]


def _is_refused(failures: Sequence[Failure]) -> bool:
    return any(failure.symptom == Symptom.RUNTIME_ERROR for failure in failures)


def _gap_as_bug(failure: Failure) -> Failure:
    return replace(failure, verdict=Verdict.BUG) if failure.verdict == Verdict.GAP else failure


def _is_the_exporters(freeze: Freeze, failure: Failure) -> bool:
    """No line of the program has asked for the freeze, and the model as it was exported shows the harm."""
    is_plain = failure.backend == FAST_WITNESS.name and not failure.optimized
    return freeze.is_torchs and not freeze.is_excused and is_plain and failure.verdict == Verdict.BUG


def _specialized(failure: Failure, freeze: Freeze, prefix: str) -> Failure:
    inside = freeze.stack[-1] if freeze.stack and freeze.is_torchs else None
    return replace(
        failure,
        verdict=Verdict.BUG,
        symptom=Symptom.SPECIALIZED,
        kind=Miscomputed(failure.symptom),
        message=f"the export holds only where {freeze.condition}; {prefix}{failure.message.removeprefix(prefix)}",
        node="",
        project=EXPORTER if freeze.is_torchs else MODEL,
        raised_in=inside and CodeLocation(inside.name, messages.short_path(inside.filename), inside.lineno or 0),
        user_line=line_in_frames(freeze.stack),
    )


def fault_behind_a_refusal(case: Case, loaded: LoadedCase, failure: Failure) -> tuple[str, str] | None:
    """The node for which the model's maker answers, if ONNX Runtime will not run the model, and a sentence on why."""
    if failure.symptom != Symptom.RUNTIME_ERROR or failure.backend != FAST_WITNESS.name or failure.optimized:
        return None
    model, feeds = loaded.model, loaded.inputs_of(failure).feeds
    return makers_fault(case, model, failure.message, lambda: node_values(model, feeds, REFERENCE))


def _check_model(loaded: LoadedCase) -> Failure | None:
    """The oracles that need no backend, the most telling first: a wrong dtype also upsets the full checker."""
    model, expected = loaded.model, loaded.subject.torch_outputs
    with during(Stage.CHECK):
        inferred = graphs.infer_afresh(model)
        if not loaded.keeps_to_the_spec:  # ONNX Runtime knows further ops, but holds the standard ones to their types
            return next((flaw for flaw in spec.flaws_of_nodes(inferred) if flaw.kind in TYPE_FLAWS), None)
        failure = spec.check_nodes(inferred)
        if failure is None and expected is not None:
            types = [Output(graphs.dtype_of(value) or "", None) for value in inferred.graph.output]
            claims = claims_of(model.graph.output)
            failure = _check_claims(expected, types, Flaw.INFERRED) or _check_claims(expected, claims, Flaw.DECLARED)
        return failure or spec.check_fully(model)


def _check_claims(expected: Sequence[np.ndarray], claims: list[Output], origin: Flaw) -> Failure | None:
    failure = compare(expected, claims, Spread)
    if failure is None:
        return None
    kind = origin if failure.kind == Flaw.PLAIN else failure.kind
    return replace(failure, stage=Stage.CHECK, kind=kind, message=f"{origin} {failure.message}")


def _consequence(loaded: LoadedCase, flaw: Failure) -> Failure | None:
    """The owner of a model with a wrong declared shape also wants to know that it does not even run."""
    failure = try_backend(loaded.model, loaded.input_sets[0], FAST_WITNESS) if flaw.symptom == Symptom.SHAPE else None
    is_an_error = failure and failure.verdict == Verdict.BUG and failure.symptom == Symptom.RUNTIME_ERROR
    return failure if is_an_error else None
