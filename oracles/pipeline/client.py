"""A worker, as the process that must survive sees it. Imports nothing heavy."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from oracles.cases import BadInput, Case
from oracles.remote import Died, InternalError, Runner, in_worker
from oracles.results.failures import DEATHS, Failure, Judgement, Limit, OverLimit, Symptom, Verdict
from oracles.results.reach import Watch
from oracles.stages import Stage

if TYPE_CHECKING:
    from oracles.pipeline import exploring, judging
else:
    judging = in_worker("oracles.pipeline.judging")
    exploring = in_worker("oracles.pipeline.exploring")

P = ParamSpec("P")
R = TypeVar("R")

_WITNESSES = ("onnxruntime", "reference")


class WorkerClient:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.deaths: list[Died] = []  # of the calls that were only attempted

    def call(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Raises `Died`, `InternalError`, or the function's own `BadInput`."""
        result: R = self.runner.run(function, args, kwargs)
        return result

    def attempt(self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R | None:
        """For a call that the work can do without. If it takes the worker down, that goes into `deaths`."""
        try:
            return self.call(function, *args, **kwargs)
        except Died as death:
            self.deaths.append(death)
            return None

    def judge(
        self, case: Case, backends: tuple[str, ...], quick: bool = False, until: Failure | None = None
    ) -> Judgement:
        """`quick` allows shortcuts: good for searching and shrinking, never for a finding.

        Given `until`, the judgement may end once that failure has shown.
        """
        return self._judged_by(judging.judge, case, backends, quick, until)

    def screen(self, case: Case, backends: tuple[str, ...], until: Failure | None = None) -> Judgement:
        """Quicker than `quick`, and blind to what goes wrong in capturing a static program."""
        return self._judged_by(judging.screen, case, backends, until)

    def explore(self, case: Case, backends: tuple[str, ...], watch: Watch = ()) -> Judgement:
        """Like `screen`, and with the places that the case has reached, among them the watched lines."""
        return self._judged_by(exploring.explore, case, backends, watch)

    def rejudge(self, case: Case, failure: Failure, quick: bool = False) -> Judgement:
        """To see whether a known failure shows. Any other death counts only if it happens again."""
        judgement = self.judge(case, failure.backends, quick)
        if not judgement.like(failure) and any(bug.symptom in DEATHS for bug in judgement.bugs):
            return self.judge(case, failure.backends, quick)
        return judgement

    def _judged_by(
        self,
        function: Callable[Concatenate[Case, tuple[str, ...], P], Judgement],
        case: Case,
        backends: tuple[str, ...],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Judgement:
        try:
            return self.call(function, case, backends, *args, **kwargs)
        except Died as death:
            return self._post_mortem(case, backends, death)

    def _post_mortem(self, case: Case, backends: tuple[str, ...], death: Died) -> Judgement:
        activity = death.activity
        if activity.stage == Stage.OURS:
            raise InternalError(f"a worker ended in our own code: {death.cause}") from death
        if activity.stage == Stage.EAGER:
            if case.subject.script:
                raise BadInput(f"the model does not run in eager PyTorch: {death.cause}") from death
            return Judgement(rejected=f"eager PyTorch: {death.cause}")
        if activity.stage == Stage.RUN and activity.project not in (*backends, *_WITNESSES):
            return Judgement(caveats=(f"{activity.project} was asked for an opinion, and {death.cause}",))
        hangs = isinstance(death.kind, OverLimit) and death.kind.limit == Limit.TIME
        failure = Failure(
            Verdict.BUG,
            Symptom.TIMEOUT if hangs else Symptom.CRASH,
            death.kind,
            death.cause,
            activity.stage,
            backend=activity.project if activity.stage == Stage.RUN else "",
            optimized=activity.optimized,
            project=activity.project if activity.stage == Stage.TRANSFORM else "",
        )
        # All else that can be said of the case: an invalid model is a bug besides the crash that it leads to.
        rest = self.attempt(judging.describe, case, has_model=activity.stage == Stage.RUN) or Judgement()
        return replace(rest, failures=(*rest.failures, failure))
