"""Whose fault a failure is, decided by experiment. Imports nothing heavy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from generators.program.traits import EDGE_TRAITS
from oracles.cases import Case
from oracles.comparing.subject import Comparison
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import (
    EXPORT_OPTIMIZER,
    EXPORTER,
    MODEL,
    ONNX,
    UNDETERMINED,
    Blame,
    Function,
    Machinery,
    NamedCause,
    Node,
    Opinion,
    Pass,
)
from oracles.results.failures import (
    DEATHS,
    SILENT,
    STEP_ERRORS,
    CodeLocation,
    Failure,
    Flaw,
    Judgement,
    Symptom,
    Verdict,
)
from oracles.stages import Stage

if TYPE_CHECKING:
    from oracles.blame import comparisons, experiments, export_stages, onnx_definitions
    from oracles.pipeline import implied_steps
else:
    comparisons = in_worker("oracles.blame.comparisons")
    experiments = in_worker("oracles.blame.experiments")
    export_stages = in_worker("oracles.blame.export_stages")
    onnx_definitions = in_worker("oracles.blame.onnx_definitions")
    implied_steps = in_worker("oracles.pipeline.implied_steps")

P = ParamSpec("P")
R = TypeVar("R")

_FAST_WITNESS, _REFERENCE = "onnxruntime", "reference"
_CUTTING = "Cutting the model into its nodes"
_OPINIONS = {
    Opinion.RIGHT: "gives the expected result",
    Opinion.SAME: "gives the same wrong result",
    Opinion.OTHER: "gives another wrong result",
    Opinion.FAILS: "fails on the model",
    Opinion.NONE: "cannot tell",
}


def blame(worker: WorkerClient, case: Case, failure: Failure, backends: Sequence[str] = ()) -> Blame:
    """`backends` may be asked for their opinion, beside `onnx.reference`."""
    inquiry = _Inquiry(worker, case, failure)
    decided = inquiry.decide(backends)
    return replace(decided, evidence=(*decided.evidence, *dict.fromkeys(inquiry.mishaps)))


class _Inquiry:
    def __init__(self, worker: WorkerClient, case: Case, failure: Failure) -> None:
        self.worker, self.case, self.failure = worker, case, failure
        self.evidence: list[str] = []
        self.mishaps: list[str] = []  # experiments that gave no answer

    def decide(self, backends: Sequence[str]) -> Blame:
        case, failure = self.case, self.failure
        if isinstance(case.subject, Comparison) and failure.symptom not in (*DEATHS, Symptom.SPECIALIZED):
            found = self._ask("Following the difference", comparisons.blame_short_of_the_backend, case, failure)
            if found != []:
                return found[0] if found else self._blame(UNDETERMINED)
        if failure.symptom == Symptom.SPECIALIZED:
            self.evidence.append("The graph that PyTorch captured from the example does not hold for these inputs.")
            return (
                self._raiser(failure.project, failure.raised_in) if failure.raised_in else self._blame(failure.project)
            )
        if failure.kind == Flaw.INFERRED and failure.project == ONNX and not case.steps:
            reason = "ONNX Runtime and onnx.reference agree with each other, and not with what ONNX infers."
            return self._in_onnxs_inference() or self._blame(ONNX, reason)
        if failure.project == MODEL:
            return self._blame(MODEL, "The transform does as it should, and the values do not fit the precision.")
        if failure.backend and failure.project:  # a tool whose own runtime does not run its model
            return self._guilty_step(self._spelled_out()) or self._blame(failure.project)
        may_be_misled = failure.backend and failure.symptom not in (*DEATHS, Symptom.ACCEPTS_INVALID)
        if may_be_misled and (
            flaw := self._ask("Looking for a flaw in the model", experiments.hidden_flaw, case, failure)
        ):
            self.evidence.append(flaw)
            if case.is_a_graph and not case.steps:  # it declares only what ONNX has inferred
                return self._in_onnxs_inference() or self._blame(UNDETERMINED)
            return self._maker_of_the_model()
        if failure.optimized and self._ask("Running it unoptimized", experiments.passes_unoptimized, case, failure):
            whole = self._spelled_out()
            return self._transform(whole, len(whole.steps) - 1)
        if not failure.backend:
            if failure.stage == Stage.CHECK and failure.symptom in DEATHS:
                return self._blame(ONNX, "It happens in ONNX's own checker or type inference.")
            return self._maker_of_the_model()
        if failure.symptom in DEATHS:
            return self._backend(f"It happens inside {failure.backend}.")
        if case.is_a_graph and not case.steps:
            return self._outvoted()
        if failure.backend != _FAST_WITNESS or failure.symptom == Symptom.ACCEPTS_INVALID:
            return self._backend("ONNX Runtime or onnx.reference gives the expected result for the same model.")
        witnesses = [name for name in dict.fromkeys([_REFERENCE, *backends]) if name != failure.backend]
        return self._weigh_opinions(witnesses)

    # The model or the backend

    def _weigh_opinions(self, witnesses: Sequence[str]) -> Blame:
        case, failure = self.case, self.failure
        opinions = {
            name: self._ask(f"Running {name}", experiments.opinion, case, failure, name) or Opinion.NONE
            for name in witnesses
        }
        self.evidence += [f"{name} {_OPINIONS[opinion]}." for name, opinion in opinions.items()]
        heard, errs = list(opinions.values()), failure.symptom == Symptom.RUNTIME_ERROR
        against_model = Opinion.SAME in heard or (errs and opinions[_REFERENCE] in (Opinion.FAILS, Opinion.OTHER))
        if not case.exporter:
            return self._weigh_for_a_file(heard, against_model)
        if against_model:
            return self._located(self._blame(UNDETERMINED)) if Opinion.RIGHT in heard else self._maker_of_the_model()
        if Opinion.RIGHT not in heard and case.steps and (guilty := self._guilty_step(self._spelled_out())):
            return guilty
        if Opinion.RIGHT not in heard:
            return self._without_a_right_witness(heard)
        decided = self._backend()
        is_unplaced = failure.symptom == Symptom.VALUE and not decided.site
        if is_unplaced and (magnified := self._magnified_rounding()):
            return magnified
        if in_onnx := self._in_onnxs_definitions(decided):
            return in_onnx
        # onnx.reference checks little. At the edges, that it runs a node does not show that the node is valid.
        if errs and heard.count(Opinion.RIGHT) < 2 and (not decided.site or EDGE_TRAITS.intersection(decided.traits)):
            return replace(decided, project=UNDETERMINED)
        return decided

    def _without_a_right_witness(self, heard: Sequence[Opinion]) -> Blame:
        """Nobody confirms the whole model. Its parts may yet tell."""
        case, failure = self.case, self.failure
        if failure.symptom in SILENT:
            opinion = self._ask(_CUTTING, experiments.opinion_node_by_node, case, failure)
            if opinion in (Opinion.RIGHT, Opinion.SAME):
                self.evidence.append(f"Running those of the nodes that it can, {_REFERENCE} {_OPINIONS[opinion]}.")
                return self._backend() if opinion == Opinion.RIGHT else self._maker_of_the_model()
            if found := self._within_the_export(export_stages.fault_beyond_doubt, self._spelled_out().before(0)):
                return found
        decided = self._located(self._blame(UNDETERMINED))
        is_unplaced = failure.symptom == Symptom.VALUE and not decided.site and Opinion.OTHER in heard
        return (self._magnified_rounding() if is_unplaced else self._in_onnxs_definitions(decided)) or decided

    def _magnified_rounding(self) -> Blame | None:
        if not self._ask(_CUTTING, experiments.every_node_goes_alone, self.case, self.failure):
            return None
        self.evidence.append("No single node is off by more than rounding; together they magnify it.")
        return self._maker_of_the_model()

    def _in_onnxs_definitions(self, decided: Blame) -> Blame | None:
        """ONNX Runtime takes its shape inference from ONNX, and the nodes for which it has no kernel."""
        case, failure, doing = self.case, self.failure, "Trying ONNX's own definitions"
        found = None
        if failure.symptom == Symptom.RUNTIME_ERROR and isinstance(decided.site, Node):
            found = self._ask(doing, onnx_definitions.invalid_function_body, case, failure, decided.site.name)
        elif failure.symptom in (Symptom.RUNTIME_ERROR, Symptom.SHAPE) and not decided.site:
            found = self._ask(doing, onnx_definitions.wrong_inference, case, failure)
        return self._first_of(found)

    def _in_onnxs_inference(self) -> Blame | None:
        found = self._ask("Trying ONNX's own inference", onnx_definitions.wrong_inference, self.case, self.failure)
        return self._first_of(found)

    def _outvoted(self) -> Blame:
        """In a graph, whose expected outputs are a majority's."""
        votes = self._ask("Counting the opinions", experiments.votes_against, self.case, self.failure)
        self.evidence += votes or ["ONNX Runtime and onnx.reference, or one of them and a third backend, agree."]
        decided = self._backend()
        return (self._in_onnxs_definitions(decided) if self.failure.backend == _FAST_WITNESS else None) or decided

    def _weigh_for_a_file(self, heard: Sequence[Opinion], against_model: bool) -> Blame:
        """The expected outputs are a majority's already. What is left to ask is whether a step has spoiled them."""
        self.evidence += self._ask("Counting the opinions", experiments.votes_against, self.case, self.failure) or ()
        if not self.case.steps or (Opinion.RIGHT in heard and not against_model):
            return self._backend()
        return self._guilty_step(self._spelled_out()) or self._blame(UNDETERMINED)

    def _backend(self, reason: str = "") -> Blame:
        backend = self.failure.backend
        view = self._ask(f"Asking {backend} for its graph", experiments.backend_view, self.case, self.failure)
        return self._located(replace(self._blame(backend, reason), backend_view=view or ""))

    def _located(self, decided: Blame) -> Blame:
        case, failure = self.case, self.failure
        as_named = replace(decided, site=Node(failure.node) if failure.node else None)
        if failure.symptom == Symptom.ACCEPTS_INVALID:
            return as_named
        for index, (node, traits) in enumerate(self._ask(_CUTTING, experiments.lone_nodes, case, failure) or ()):
            if failure.node in ("", node) and self._shows(
                f"Running {node} alone", experiments.fails_alone, case, failure, index
            ):
                alone = f"The {node} node goes wrong by itself, given the values that reach it."
                return replace(decided, site=Node(node), traits=traits, evidence=(*decided.evidence, alone))
        return as_named

    # The step, and the pass or function within it

    def _maker_of_the_model(self) -> Blame:
        whole = self._spelled_out()
        if guilty := self._guilty_step(whole):
            return guilty
        if not whole.exporter:
            return self._blame(EXPORTER, "The file itself breaks the specification.")
        for step in whole.steps:
            if step.stage != Stage.RUN:
                self.evidence.append(
                    f"It also fails {self.worker.call(experiments.describe_transform, step).switched_off}."
                )
        return self._exporter(whole.before(0))

    def _guilty_step(self, case: Case) -> Blame | None:
        """The last step without which the case passes. One without which it is still wrong is left out for good."""
        for position in reversed(range(len(case.steps))):
            if case.steps[position].stage == Stage.RUN:  # it is what makes the flaw in the model show
                continue
            rest = case.without(position)
            # Without an optimizer, a wrong model may keep its flaw from the checker until it runs.
            judgement = self.worker.judge(rest, (self.failure.backend or _FAST_WITNESS,), quick=True)
            if self._has_gone(judgement):
                return self._transform(case, position)
            if judgement.bugs:
                return self._guilty_step(rest)
        return None

    def _has_gone(self, judgement: Judgement) -> bool:
        """Whether a case gets as far as the failure did, and passes there."""
        if self.failure.symptom in STEP_ERRORS:
            return all(other.has_model for other in judgement.failures)
        if self.failure.backend:
            return all(other.verdict == Verdict.UNSPECIFIED for other in judgement.failures)
        return all(other.backend and other.verdict != Verdict.BUG for other in judgement.failures)

    def _transform(self, case: Case, position: int) -> Blame:
        transform = self.worker.call(experiments.describe_transform, case.steps[position])
        self.evidence.append(f"It does not fail {transform.switched_off}.")
        is_the_exporters_own = transform.project == EXPORT_OPTIMIZER and case.steps[position].stage == Stage.EXPORT
        if is_the_exporters_own and self.failure.is_from_the_checker:
            export = case.before(position + 1)
            if found := self._within_the_export(export_stages.fault_after_the_optimizer, export):
                return found
        raised_in = self.failure.raised_in
        if raised_in and case.steps[position].stage == Stage.EXPORT:
            return self._raiser(transform.project, raised_in)
        for name in self._ask("Listing the passes", experiments.passes_of, case, position) or ():
            fewer = case.skipping(position, name)
            if self._shows(f"Leaving out {name}", experiments.still_shows, fewer, self.failure) is False:
                return replace(
                    self._blame(transform.project, f"It also passes if only its pass {name} is left out."),
                    site=Pass(name),
                    translators=(raised_in,) if raised_in else (),
                )
        return self._raiser(transform.project, raised_in) if raised_in else self._blame(transform.project)

    def _exporter(self, bare: Case) -> Blame:
        survives = self.failure.has_model or self.failure.symptom not in DEATHS
        if survives and (found := self._within_the_export(export_stages.first_wrong_stage, bare)):
            return found
        if self.failure.raised_in:
            return self._raiser(EXPORTER, self.failure.raised_in)
        if located := self._ask("Following the translation", experiments.translators, bare, self.failure):
            return replace(self._blame(EXPORTER), site=located[0], translators=located[1])
        if node := self.worker.deaths[-1].activity.node:
            reason = f"It happens while the exporter adds a {node} node to the graph."
            return replace(self._blame(EXPORTER, reason), site=NamedCause(Machinery.NODE_CREATION, node))
        return self._blame(EXPORTER)

    def _within_the_export(self, experiment: Callable[[Case, Failure], list[Blame]], case: Case) -> Blame | None:
        found = self._ask("Trying the stages of the export", experiment, case, self.failure)
        return self._first_of(found)

    def _raiser(self, project: str, location: CodeLocation) -> Blame:
        return replace(self._blame(project), site=Function(location.function), translators=(location,))

    def _spelled_out(self) -> Case:
        return self.worker.call(
            implied_steps.spell_out, self.case, self.failure.backend if self.failure.optimized else ""
        )

    # Plumbing

    def _ask(self, doing: str, experiment: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | None:
        """None if it takes the worker down. Unless the failure is such a death itself, the report says so."""
        answer = self.worker.attempt(experiment, *args, **kwargs)
        if answer is None and self.failure.symptom not in DEATHS:
            self.mishaps.append(f"{doing} gave no answer: {self.worker.deaths[-1].cause}.")
        return answer

    def _shows(self, doing: str, experiment: Callable[P, bool], *args: P.args, **kwargs: P.kwargs) -> bool | None:
        """Whether the failure shows in an experiment. Where the failure is a death, so is a death a yes."""
        answer = self._ask(doing, experiment, *args, **kwargs)
        return True if answer is None and self.failure.symptom in DEATHS else answer

    def _first_of(self, found: Sequence[Blame] | None) -> Blame | None:
        """An experiment's answer, after the evidence so far."""
        return replace(found[0], evidence=(*self.evidence, *found[0].evidence)) if found else None

    def _blame(self, project: str, reason: str = "") -> Blame:
        return Blame(project, (*self.evidence, reason) if reason else tuple(self.evidence))
