"""`fuzz run --baseline`: follows a campaign, and holds what fails in it against the baseline."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from corpus.findings import Finding, Status
from corpus.store.corpus import Corpus
from fuzzer.cli import flags, terminal
from fuzzer.regressions.baseline import Baseline
from fuzzer.regressions.findings import fixed_here, not_in_the_baseline
from fuzzer.regressions.inquiry import Regression
from fuzzer.regressions.inquiry_queue import InquiryQueue
from fuzzer.regressions.run_result import Broken, RunResult
from fuzzer.search.campaign import Campaign
from fuzzer.search.events import Event, FailureSeen, Progress, Started
from fuzzer.search.options import ProgramSource
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import core_count
from oracles.cases import BadInput
from oracles.results.failures import Verdict

_MOST_WORKERS = 4  # in the baseline, each of which loads the libraries for itself
_OVERTIME = 0.5  # of --time, for the failures that still wait at its end


class BaselineGate:
    def __init__(
        self, python: Path, corpus: Corpus, settings: WorkerSettings, workers: int | None, result: RunResult
    ) -> None:
        self._corpus, self._settings, self._workers, self._result = corpus, settings, workers, result
        self._size = min(max((workers or core_count()) // 2, 1), _MOST_WORKERS)
        self._stack = ExitStack()
        self._baseline = self._stack.enter_context(Baseline(python, settings, self._size, terminal.warn))
        self._findings_before = {finding.id for finding in corpus.findings() if finding.status != Status.FIXED}

    def __enter__(self) -> "BaselineGate":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def follow(self, campaign: Campaign) -> None:
        self._campaign = campaign
        campaign.listeners.append(self._hear)

    def _hear(self, event: Event) -> None:
        match event:
            case Started():
                self._started = event
                pool = self._stack.enter_context(Pool(self._size, self._settings))
                self._inquiries = self._stack.enter_context(InquiryQueue(self._baseline, pool, event.toolchain))
                self._result.tally = self._inquiries.tally
            case FailureSeen(failing):
                self._inquiries.offer(failing)
            case Progress():
                self._take_the_news()

    def conclude(self, seconds: float | None, new_bugs: Sequence[Finding], update: Callable[[str], None]) -> None:
        """`new_bugs` would fail the run without a baseline."""
        tally = self._inquiries.tally

        def tick() -> None:
            self._take_the_news()
            update(f"Asking the baseline: {terminal.count(tally.unasked, 'failing case')} to go")

        self._inquiries.finish(seconds and seconds * _OVERTIME, tick)
        if (
            self._baseline.needs_scripts
            and tally.unanswered
            and not (tally.in_the_baseline or tally.only_here or new_bugs)
        ):
            raise BadInput(f"{self._baseline.python} can run none of the failing cases: does it have the libraries?")
        stored = list(filter(self._may_be_fixed, self._corpus.findings()))
        regressions = {one.finding.id for one in self._result.broken}
        others = [finding for finding in new_bugs if finding.id not in regressions]
        update(f"Trying {terminal.count(len(stored) + len(others), 'finding')} here and in the baseline…")
        with flags.pool_for([*stored, *others], self._workers, self._settings) as pool:
            self._result.failing = not_in_the_baseline(self._corpus, pool, others, self._baseline)
            self._result.fixed = fixed_here(self._corpus, pool, stored, self._started.toolchain, self._baseline)

    def _may_be_fixed(self, finding: Finding) -> bool:
        is_in_scope = (finding.exporter or ProgramSource.ONNX) in self._started.exporters
        is_a_bug = finding.verdict == Verdict.BUG and finding.status not in (Status.PENDING, Status.FIXED)
        return is_in_scope and is_a_bug and finding.id not in self._campaign.progress.new_ids

    def _take_the_news(self) -> None:
        for news in self._inquiries.news():
            if not isinstance(news, Regression):
                self._campaign.report_internal_error(news)
                continue
            finding = self._corpus.finding(self._campaign.adopt(news.specimen))
            if all((finding.id, news.before) != (one.finding.id, one.regression.before) for one in self._result.broken):
                broken = Broken(news, finding, finding.id not in self._findings_before)
                self._result.broken.append(broken)
                terminal.say(("Regression: ", "red"), (finding.id, "cyan"), f"  {broken.title}")
