"""Whose fault a failure is, decided by experiment. Imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from oracles.cases import Case, OnnxFile
from oracles.pipeline.client import WorkerClient
from oracles.remote import CHECK, MAKING, Died
from oracles.results.failures import (
    DEATHS,
    EXPORT_OPTIMIZER,
    EXPORTER,
    ONNX,
    UNDETERMINED,
    Blame,
    Failure,
    Opinion,
    Symptom,
    Verdict,
)

FIRST_WITNESS, REFERENCE = "onnxruntime", "reference"
_EDGES = frozenset(["a 0-d tensor", "an empty tensor"])


def blame(worker: WorkerClient, case: Case, failure: Failure, backends: Sequence[str] = ()) -> Blame:
    """`backends` may be asked for their opinion, beside `onnx.reference`."""
    return _Inquiry(worker, case, failure).decide(backends)


class _Inquiry:
    def __init__(self, worker: WorkerClient, case: Case, failure: Failure) -> None:
        self.worker, self.case, self.failure = worker, case, failure
        self.evidence: list[str] = []

    def decide(self, backends: Sequence[str]) -> Blame:
        failure = self.failure
        may_be_misled = failure.backend and failure.symptom not in (*DEATHS, Symptom.ACCEPTS_INVALID)
        if may_be_misled and (flaw := self._ask("hidden_flaw", if_it_dies="")):
            self.evidence.append(flaw)
            return self._maker_of_the_model()
        if failure.optimized:
            return self._backend_optimizer()
        if not failure.backend:
            if failure.stage == CHECK and failure.symptom in DEATHS:
                return self._blame(ONNX, "It happens in ONNX's own checker or type inference.")
            return self._maker_of_the_model()
        if failure.symptom in DEATHS:
            return self._backend(f"It happens inside {failure.backend}.")
        if failure.backend != FIRST_WITNESS or failure.symptom == Symptom.ACCEPTS_INVALID:
            return self._backend("ONNX Runtime or onnx.reference gives the expected result for the same model.")
        return self._weigh_opinions([name for name in dict.fromkeys([REFERENCE, *backends]) if name != failure.backend])

    def _weigh_opinions(self, witnesses: Sequence[str]) -> Blame:
        opinions = {name: self._ask("opinion", name, if_it_dies=Opinion.NONE) for name in witnesses}
        self.evidence += [f"{name} {opinion}." for name, opinion in opinions.items()]
        heard = list(opinions.values())
        errs = self.failure.symptom == Symptom.RUNTIME_ERROR
        if isinstance(self.case.subject, OnnxFile):
            # onnx.reference gave the expected result, so for a wrong one it is no second voice.
            if heard.count(Opinion.RIGHT) > (not errs) and Opinion.SAME not in heard:
                return self._backend()
            return self._blame(UNDETERMINED)
        against_model = Opinion.SAME in heard or (errs and opinions[REFERENCE] in (Opinion.FAILS, Opinion.OTHER))
        if against_model:
            return self._located(self._blame(UNDETERMINED)) if Opinion.RIGHT in heard else self._maker_of_the_model()
        verdict = self._backend() if Opinion.RIGHT in heard else self._located(self._blame(UNDETERMINED))
        is_unplaced = self.failure.symptom == Symptom.VALUE and not verdict.site
        if is_unplaced and self._ask("every_node_goes_alone", if_it_dies=False):
            self.evidence.append("Each node alone is right to within rounding, and the graph magnifies that.")
            return self._maker_of_the_model()
        # onnx.reference checks little. At the edges, that it runs a node does not show that the node is valid.
        if errs and heard.count(Opinion.RIGHT) < 2 and (not verdict.site or _EDGES.intersection(verdict.traits)):
            return replace(verdict, project=UNDETERMINED)
        return verdict

    def _backend(self, reason: str = "") -> Blame:
        view = self._ask("backend_view", if_it_dies="")
        return self._located(replace(self._blame(self.failure.backend, reason), backend_view=view))

    def _located(self, verdict: Blame) -> Blame:
        named = self.failure.node
        if self.failure.symptom == Symptom.ACCEPTS_INVALID:
            return replace(verdict, site=named)
        for index, (node, traits) in enumerate(self._ask("lone_nodes", if_it_dies=[])):
            if named in ("", node) and self._ask("fails_alone", index, if_it_dies=self.failure.symptom in DEATHS):
                alone = f"The {node} node goes wrong by itself, given the values that reach it."
                return replace(verdict, site=node, traits=traits, evidence=(*verdict.evidence, alone))
        return replace(verdict, site=named)

    def _backend_optimizer(self) -> Blame:
        project = f"{self.failure.backend}-optimizer"
        self.evidence.append("The result is right with graph optimizations off.")
        for name in self._ask("backend_passes", if_it_dies=[]):
            if self._ask("is_right_without_pass", name, if_it_dies=False):
                return replace(self._blame(project, f"It is also right with only {name} disabled."), site=name)
        return self._blame(project)

    def _maker_of_the_model(self) -> Blame:
        case, failure = self.case, self.failure
        if isinstance(case.subject, OnnxFile):
            return self._blame(EXPORTER, "The file itself breaks the specification.")
        native, has_optimizer, converts = self.worker.call("oracles.blame.experiments:ways_around", case)
        if native != case.opset and self._goes_away(replace(case, opset=native)):
            if converts and self._goes_away(replace(case, optimize=False)):  # it optimizes after it has converted
                return self._export_optimizer()
            converter = "onnx.version_converter" + ", which the exporter calls," * converts
            return self._blame(ONNX, f"The export at opset {native} is right until {converter} converts it.")
        if converts:  # the opset is beside the point, and the experiments below need a model that was not converted
            case = self.case = replace(case, opset=native)
        if has_optimizer:
            if self._goes_away(replace(case, optimize=False)):
                return self._export_optimizer()
            self.evidence.append("It also fails with optimize=False.")
        if failure.raised_in:
            return replace(self._blame(EXPORTER), site=failure.raised_in.function, translators=(failure.raised_in,))
        try:
            site, translators = self.worker.call("oracles.blame.experiments:translators", case, failure)
        except Died as death:
            node = death.stage.partition(MAKING)[2]
            reason = f"It happens while the exporter adds a {node} node to the graph." if node else ""
            return replace(self._blame(EXPORTER, reason), site=node and f"adding a {node} node")
        return replace(self._blame(EXPORTER), site=site, translators=translators)

    def _export_optimizer(self) -> Blame:
        self.evidence.append("It does not fail with optimize=False.")
        if source := self.failure.raised_in:
            return replace(self._blame(EXPORT_OPTIMIZER), site=source.function, translators=(source,))
        fired, _ = self._ask("rewrite_rules", if_it_dies=([], True))
        for rule in fired:
            if not self._ask("rewrite_rules", rule, if_it_dies=([], True))[1]:
                return replace(self._blame(EXPORT_OPTIMIZER, f"Nor with only the rule {rule} left out."), site=rule)
        return self._blame(EXPORT_OPTIMIZER)

    def _goes_away(self, case: Case) -> bool:
        """Whether the case gets as far as the failure did, and passes there."""
        failure = self.failure
        # Without its optimizer, a wrong model may keep its flaw from the checker until it runs.
        judgement = self.worker.judge(case, (failure.backend or FIRST_WITNESS,), quick=True)
        if failure.symptom == Symptom.EXPORT_ERROR:
            return all(other.stage != "export" for other in judgement.failures)
        excused = [other for other in judgement.failures if other.optimized and not failure.optimized]
        excused += [
            other
            for other in judgement.failures
            if other.backend and not failure.backend and other.verdict != Verdict.BUG
        ]
        return len(set(excused)) == len(judgement.failures)

    def _ask(self, experiment: str, *args: Any, if_it_dies: Any) -> Any:
        return self.worker.ask(experiment, self.case, self.failure, *args, if_it_dies=if_it_dies)

    def _blame(self, project: str, reason: str = "") -> Blame:
        return Blame(project, (*self.evidence, *filter(None, [reason])))
