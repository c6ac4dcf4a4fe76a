"""From a failing case to a regression: a minimal case whose script fails here, and not in the baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from corpus.findings import Specimen
from fuzzer.recheck.replay import ReplayResult
from fuzzer.recheck.report_building import repro_of
from fuzzer.regressions.baseline import Baseline, There
from fuzzer.triage.examination import examine
from fuzzer.triage.failing_case import FailingCase, unexamined
from fuzzer.triage.triage import minimized
from fuzzer.workers.plugins import plugin_name
from fuzzer.workers.toolchain import Toolchain
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died
from oracles.results.failures import DEATHS, Verdict
from oracles.results.repro import Start
from oracles.stages import Stage


@dataclass(frozen=True)
class Suspect:
    failing: FailingCase  # on its example and at most one more set of inputs
    there: There
    is_traced: bool  # whether it shows without the export's capture


@dataclass(frozen=True)
class Regression:
    specimen: Specimen
    script: str
    before: There  # PASSES or REFUSED


@dataclass(frozen=True)
class NoAnswer:
    reason: str


Conviction = Regression | NoAnswer | None  # None if it fails in the baseline too


@dataclass(frozen=True)
class Inquiry:
    worker: WorkerClient
    baseline: Baseline
    slot: int
    toolchain: Toolchain

    def suspect(self, failing: FailingCase) -> Suspect | None:
        """None if it fails there too. A failure on one set of inputs hides those like it on later sets."""
        for narrow in self._on_each_set_of_inputs(failing):
            there = self.baseline.ask(self.slot, narrow, traced=True)
            if there == There.FAILS and narrow.failure.run == 0:
                return None
            if there == There.FAILS:
                continue
            if there == There.UNKNOWN:
                return Suspect(narrow, there, is_traced=True)
            if again := self._failure_in(narrow, traced=True):
                return Suspect(again, there, is_traced=True)
            # It may need the real capture, there as here.
            there = self.baseline.ask(self.slot, narrow, traced=False)
            if there != There.FAILS and (again := self._failure_in(narrow, traced=False)):
                return Suspect(again, there, is_traced=False)
        return None

    def convict(self, suspect: Suspect) -> Conviction:
        failing, there = suspect.failing, suspect.there
        verdict: Conviction
        self.baseline.get_ready_for_scripts()
        if there == There.UNKNOWN:
            verdict = self._by_script(unexamined(failing), There.PASSES)
            if not isinstance(verdict, Regression):
                return verdict
            there = There.PASSES

        def keeps_its_past(candidate: FailingCase) -> bool:
            return self.baseline.ask(self.slot, candidate, suspect.is_traced) == suspect.there

        smallest = minimized(self.worker, failing, self.toolchain.inventory, keeps_its_past)
        verdict = NoAnswer("it does not fail again in a fresh process")
        for candidate in [smallest] if smallest.case == failing.case else [smallest, failing]:
            if specimen := self._examined(candidate):
                verdict = self._by_script(specimen, there)
            if isinstance(verdict, Regression):
                break
        return verdict

    def _examined(self, failing: FailingCase) -> Specimen | None:
        if failing.failure.verdict == Verdict.GAP:
            return unexamined(failing)
        return examine(self.worker, failing, self.toolchain.witnesses, known=())

    def _by_script(self, specimen: Specimen, before: There) -> Conviction:
        plugins = list(map(plugin_name, self.baseline.plugins))
        try:
            script = repro_of(self.worker, specimen, plugins, Start.SUBJECT).script
        except (BadInput, Died) as reason:
            return NoAnswer(f"no script can be written: {reason}")
        if not self.baseline.fails_here(specimen, script):
            return NoAnswer("its script does not fail here")
        for run in self.baseline.runs_there(specimen, script):  # a bug that comes and goes would look like a regression
            if run.result in (ReplayResult.STILL_FAILING, ReplayResult.CHANGED):
                return None
            if run.result != ReplayResult.FIXED and before != There.REFUSED:
                return NoAnswer(f"its script does not run there: {run.reason}")
        return Regression(specimen, script, before)

    def _on_each_set_of_inputs(self, failing: FailingCase) -> Iterator[FailingCase]:
        """From the first on which it fails."""
        program, failure = failing.case.program, failing.failure
        if failure.symptom in DEATHS:  # nobody knows on which
            yield failing
            return
        for run in range(failure.run, program.run_count if failure.stage == Stage.RUN else failure.run + 1):
            case = failing.case.with_program(program.on_one_more_run(run))
            narrow = FailingCase(case, replace(failure, run=min(run, 1)), failing.traits)
            if run == failure.run:
                yield narrow
            elif again := self._failure_in(narrow, traced=True):
                yield again

    def _failure_in(self, failing: FailingCase, traced: bool) -> FailingCase | None:
        case, failure = failing.case, failing.failure
        if traced:
            judgement = self.worker.screen(case, failure.backends, failure)
        else:
            judgement = self.worker.judge(case, failure.backends, quick=True, until=failure)
        again = judgement.like(failure)
        return FailingCase(case, again, judgement.traits_of(again)) if again else None
