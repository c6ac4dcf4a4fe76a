"""The oracles, as seen from the process that must survive. Imports nothing heavy."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from generators.program.model import Program, Tensor
from oracles.cases import BadInput, Case, Script
from oracles.remote import CHECK, EAGER, EXPORT, OPTIMIZED, OURS, Died, InternalError, Runner
from oracles.results.failures import Depth, Failure, Judgement, Symptom, Verdict


class WorkerClient:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.call = runner.call

    def judge(self, case: Case, backends: tuple[str, ...], quick: bool = False) -> Judgement:
        """`quick` allows shortcuts: good for searching and shrinking, never for a finding."""
        try:
            judgement: Judgement = self.call("oracles.pipeline.judging:judge", case, backends, quick)
        except Died as death:
            return self._post_mortem(case, death)
        if any(bug.depth is Depth.GPU and bug.symptom is Symptom.RUNTIME_ERROR for bug in judgement.bugs):
            self.runner.retire()  # a CUDA error spoils its process
        return judgement

    def export_ahead(self, cases: Sequence[Case]) -> None:
        """Speeds up the quick judgements of these programs, which share an exporter and an opset."""
        with suppress(Died):  # the one that did it will die again, alone
            self.call("oracles.pipeline.loading:export_ahead", cases)

    def values(self, program: Program, run: int = 0) -> dict[str, Tensor] | None:
        """Every value of the program by name, or None if PyTorch gives it no defined result."""
        return self.ask("values_of", program, run)

    def ask(self, experiment: str, *args: Any, if_it_dies: Any = None) -> Any:
        try:
            return self.call(f"oracles.blame.experiments:{experiment}", *args)
        except Died:
            return if_it_dies

    def _post_mortem(self, case: Case, death: Died) -> Judgement:
        if death.stage == OURS:
            raise InternalError(f"a worker ended in our own code: {death.cause}") from death
        if death.stage == EAGER:
            if isinstance(case.subject, Script):
                raise BadInput(f"the model does not run in eager PyTorch: {death.cause}") from death
            return Judgement(rejected=f"eager PyTorch: {death.cause}")
        symptom = Symptom.TIMEOUT if death.timed_out else Symptom.CRASH
        failure = Failure(Verdict.BUG, symptom, death.kind, death.cause, death.stage)
        if death.stage not in (EXPORT, CHECK):
            backend = death.stage.removesuffix(OPTIMIZED)
            failure = replace(failure, stage="run", backend=backend, optimized=backend != death.stage)
        # All else that can be said of the case: an invalid model is a bug besides the crash that it leads to.
        with suppress(Died):
            rest: Judgement = self.call("oracles.pipeline.judging:describe", case, bool(failure.backend))
            return replace(rest, failures=(*rest.failures, failure))
        return Judgement((failure,))
