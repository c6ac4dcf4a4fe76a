"""A campaign: keeps every worker searching or triaging until the time or the cases run out."""

import time
import traceback
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from corpus.findings import Cell, Outcome, Specimen
from corpus.store.corpus import Corpus
from fuzzer.search import tasks
from fuzzer.search.corpus_writer import CorpusWriter
from fuzzer.search.events import Found, InternalErrorSeen, Listener, Progress, Started
from fuzzer.search.fresh_programs import Pick
from fuzzer.search.options import Options
from fuzzer.search.scheduler import Lane, QueueEntry, Scheduler
from fuzzer.triage.known_triggers import FailingCase
from fuzzer.triage.minimize import TriageResult, triage
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import assemble, opsets_by_exporter, require_exporters, take_inventory
from generators.grow.recipe import Recipe
from generators.program.model import Program
from oracles.cases import BadInput, Case
from oracles.remote import InternalError
from oracles.results.failures import TYPE_NOT_ALLOWED, Judgement, Verdict

_TICK_SECONDS = 0.25
_SAVE_SECONDS = 5.0
_BARREN_STREAK = 500  # draws in a row without a new program, after which there is taken to be none
_HINTS_PER_BATCH = 8
_CASES_PER_TRIAGE = 60  # a rough guess


@dataclass(frozen=True)
class _Job:
    slot: int
    lane: Lane
    started: float
    guess: float  # the seconds that the lane was charged in advance
    then: Callable[[Any], None]
    entry: QueueEntry | None = None  # what is being triaged
    reserved: int = 0  # cases that it may yet add


class Campaign:
    def __init__(self, options: Options, corpus: Corpus, pool: Pool, listener: Listener, started: float) -> None:
        """`started` is the `time.monotonic()` from which the time limit counts."""
        self.progress = Progress(options.seed)
        self._options, self._corpus, self._pool, self._tell, self._started = options, corpus, pool, listener, started
        self._running: dict[Future[Any], _Job] = {}
        self._seen: set[int] = set()
        self._barren_streak = 0

    def run(self) -> Progress:
        """Whatever ends it, what was found is in the corpus, and what still waits is there as pending."""
        self._prepare()
        try:
            self._loop()
        finally:
            under_way = [job.entry for job in self._running.values() if job.entry]
            self._read_clock()
            self._writer.save([*under_way, *(entry for lane in self._scheduler.lanes for entry in lane.waiting)])
        if self._barren_streak >= _BARREN_STREAK and not self.progress.cases + self.progress.internal_errors:
            raise BadInput(
                "PyTorch accepts no program of these ops with these dtypes: widen --op, --dtype or --max-nodes"
            )
        return self.progress

    def _prepare(self) -> None:
        options, pool, corpus = self._options, self._pool, self._corpus
        inventory = take_inventory(pool)
        opsets = opsets_by_exporter(inventory, options.exporters, options.opsets)
        space = options.space(pool, inventory)
        self._focus = space.focus if options.ops else ()
        self._toolchain = toolchain = assemble(pool, inventory, options.backends)
        require_exporters(pool, inventory, opsets)
        self._scheduler = Scheduler(toolchain, opsets, space, options.seed)
        origin = corpus.begin(options.seed, asdict(options) | {"plugins": None}, toolchain.versions(), options.plugins)
        self._writer = CorpusWriter(corpus, origin, self.progress)
        self._environments: dict[Lane, str] = {}
        for lane in self._scheduler.lanes:
            plugins = dict.fromkeys(origin.plugins, "plugin")
            self._environments[lane] = corpus.environment(toolchain.versions(lane.backends) | plugins)
            lane.remember(corpus.tallies(self._environments[lane]))
        for entry in self._writer.pending():
            home, subject = self._scheduler.lane_for(entry.failing), entry.failing.case.subject
            ops = set(subject.ops) if isinstance(subject, Program) else set()
            if home and entry.failing.case.opset in home.opsets and ops & set(space.focus) and ops <= set(space.ops):
                home.push(entry)
        self.progress.depths = {one.name: one.installation.depth for one in toolchain.backends if one.installation}
        self._tell(Started(toolchain, tuple(opsets)))

    def _loop(self) -> None:
        saved = time.monotonic()
        while self._options.seconds is None or self._read_clock() < self._options.seconds:
            for slot in sorted(set(range(self._pool.size)) - {job.slot for job in self._running.values()}):
                self._give_work(slot)
            if not self._running:
                return
            for future in wait(self._running, _TICK_SECONDS, FIRST_COMPLETED).done:
                self._finish(future)
            if time.monotonic() - saved > _SAVE_SECONDS:
                self._writer.save()
                saved = time.monotonic()
            self._read_clock()
            self.progress.pending = sum(lane.backlog for lane in self._scheduler.lanes)
            self._tell(self.progress)

    def _read_clock(self) -> float:
        self.progress.seconds = time.monotonic() - self._started
        return self.progress.seconds

    def _give_work(self, slot: int) -> None:
        room = self._cases_left()
        while lane := self._scheduler.next_lane(slot, searching=room > 0):
            if not lane.is_due_for_triage(searching=room > 0):
                opset, picks = lane.explorer.plan(min(lane.batch_size, room))
                then = partial(self._on_drawn, slot, lane, opset, picks)
                job = _Job(slot, lane, time.monotonic(), 0.0, then, reserved=len(picks))
                self._barren_streak += len(picks)
                return self._submit(job, tasks.draw_all, picks, lane.variants)
            entry = lane.pop()
            if not self._writer.recognise(entry):
                return self._start_triage(slot, lane, entry)
        return None

    def _cases_left(self) -> int:
        if self._barren_streak >= _BARREN_STREAK + sum(job.reserved for job in self._running.values()):
            return 0
        if self._options.cases is None:
            return _BARREN_STREAK
        return self._options.cases - self.progress.cases - sum(job.reserved for job in self._running.values())

    def _start_triage(self, slot: int, lane: Lane, entry: QueueEntry) -> None:
        now = time.monotonic()
        then = partial(self._on_triaged, lane, entry, now)
        job = _Job(slot, lane, now, lane.seconds_per_case * _CASES_PER_TRIAGE, then, entry)
        known = self._writer.known.about(entry.failing)
        self._submit(job, triage, entry.failing, known, self._toolchain, self._focus)

    def _submit(self, job: _Job, task: Callable[..., Any], *args: Any) -> None:
        job.lane.charge(job.guess, for_triage=job.entry is not None)
        self._running[self._pool.submit(job.slot, task, *args)] = job

    def _finish(self, future: Future[Any]) -> None:
        job = self._running[future]
        if self._options.cases is None:  # with --cases no choice depends on a clock, so that a seed repeats a run
            job.lane.charge(time.monotonic() - job.started - job.guess, for_triage=job.entry is not None)
        error = future.exception()
        if isinstance(error, BadInput):
            raise error
        if error:
            self._report_internal_error(error)
        else:
            job.then(future.result())
        del self._running[future]

    def _on_drawn(self, slot: int, lane: Lane, opset: int, picks: list[Pick], drawn: list[list[Program]]) -> None:
        fresh = []
        for pick, variants in zip(picks, drawn, strict=True):
            if not variants:
                if pick.recipe.nodes == 1:
                    self._learn(lane, opset, pick.op, pick.recipe.first_dtype, Outcome.BARREN)
                    lane.explorer.put_back(pick.op)
                continue
            fitting = [program for program in variants if len(program.calls) <= self._options.max_nodes]
            if not fitting:
                continue
            program = lane.novelty.choose(fitting)
            if (fingerprint := int(program.digest[:15], 16)) not in self._seen:
                self._seen.add(fingerprint)
                fresh.append((pick, Case(program, lane.exporter, opset)))
        while lane.hints and len(fresh) < lane.batch_size + _HINTS_PER_BATCH and self._options.cases is None:
            hint = lane.hints.pop()
            fresh.append((Pick(Recipe(len(hint.ops) + 1, (), hint.ops), 0), Case(hint, lane.exporter, opset)))
        if fresh:
            then, guess = partial(self._on_judged, lane, fresh), lane.seconds_per_case * len(fresh)
            job = _Job(slot, lane, time.monotonic(), guess, then, reserved=len(fresh))
            self._submit(job, tasks.judge_all, [case for _, case in fresh], lane.backends, lane.exports_together)

    def _on_judged(self, lane: Lane, fresh: list[tuple[Pick, Case]], results: list[Judgement | InternalError]) -> None:
        for (pick, case), result in zip(fresh, results, strict=True):
            if isinstance(result, InternalError):
                self._report_internal_error(result)
            elif not result.rejected:
                self._barren_streak = 0
                self._absorb(lane, pick, case, result)

    def _absorb(self, lane: Lane, pick: Pick, case: Case, judgement: Judgement) -> None:
        assert isinstance(case.subject, Program)
        progress, alone = self.progress, pick.recipe.nodes == 1
        progress.cases += 1
        progress.nodes += len(case.subject.calls)
        failing_cases = [FailingCase(case, failure, judgement.traits) for failure in judgement.failures]
        new = [
            one
            for one in failing_cases
            if one.failure.verdict == Verdict.BUG and not self._writer.recognise(QueueEntry(one))
        ]
        for failing in failing_cases:
            if failing in new:
                (self._scheduler.lane_for(failing) or lane).push(QueueEntry(failing))
            elif failing.failure.verdict != Verdict.BUG and case.subject.ops[-1:] == (pick.op,) and alone:
                self._writer.keep_unshrunk(failing)
        refused = any(failure.verdict == Verdict.GAP for failure in judgement.failures)
        outcome = Outcome.BUG if judgement.bugs else Outcome.GAP if refused else Outcome.PASSED
        progress.gaps += outcome == Outcome.GAP
        progress.known_failures += outcome != Outcome.PASSED and not new
        calls = list(zip(case.subject.ops, judgement.operand_dtypes, strict=False))
        if alone:
            self._learn(lane, case.opset, pick.op, pick.recipe.first_dtype, outcome)
        elif outcome == Outcome.PASSED:
            for op, dtype in calls:
                self._learn(lane, case.opset, op, dtype, outcome)
        else:
            lane.explorer.rates.share_a_failure(calls, case.opset)

    def _learn(self, lane: Lane, opset: int, op: str, dtype: str, outcome: Outcome) -> None:
        cell = Cell(lane.exporter, "+".join(lane.backends), opset, op, dtype)
        lane.remember({(cell, outcome): 1})
        self._writer.tally(self._environments[lane], cell, outcome)

    def _on_triaged(self, lane: Lane, entry: QueueEntry, started: float, result: TriageResult) -> None:
        if finding := self._writer.conclude(entry, result):
            self.progress.new_ids.append(finding)
            lane.recent_bugs += 1
            self._tell(Found(self._corpus.finding(finding), time.monotonic() - started))
            self._pass_on(result.specimen)
        for other in () if entry.met_while_shrinking else result.others:
            if not self._writer.known.recognise(other):
                (self._scheduler.lane_for(other) or lane).push(QueueEntry(other, met_while_shrinking=True))

    def _pass_on(self, specimen: Specimen | None) -> None:
        """What one exporter overlooks, the other often does too."""
        subject = specimen.case.subject if specimen else None
        if not specimen or not isinstance(subject, Program) or self._focus or specimen.failure.kind == TYPE_NOT_ALLOWED:
            return
        for lane in self._scheduler.lanes:
            if lane.is_fast and not lane.converts and lane.exporter != specimen.case.exporter:
                lane.hints.append(subject)

    def _report_internal_error(self, error: BaseException) -> None:
        self.progress.internal_errors += 1
        self._tell(InternalErrorSeen(traceback_of(error)))


def traceback_of(error: BaseException) -> str:
    return str(error) if isinstance(error, InternalError) else "".join(traceback.format_exception(error))
