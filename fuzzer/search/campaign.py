"""A campaign: keeps every worker searching or triaging until the time or the cases run out.

A job is one task in one worker. When it is done, `_finish` hands its result to the job's `then`, in the main thread:

    _give_work ─► _start_search ─► _on_drawn ─► _on_judged ─► _absorb ─► _take_up ─► a lane's queue
               └► _start_triage ─► _on_triaged ─► the corpus, and _take_up for what else the shrinker met

`_on_drawn` starts a second job in the same slot, which judges the programs. Whenever a failure is recognised,
`_on_recognised` counts it, or queues it as a sample, to be triaged in full.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from corpus.findings import Outcome, Specimen
from corpus.store.corpus import Corpus
from corpus.store.database import CorpusError
from fuzzer.changes.change import Change
from fuzzer.search import like, sampling, tasks
from fuzzer.search.bookkeeping import Bookkeeper
from fuzzer.search.events import Event, FailureSeen, Found, InternalErrorSeen, Listener, Progress, Started
from fuzzer.search.fresh_programs import fits
from fuzzer.search.lane import Lane
from fuzzer.search.options import Options
from fuzzer.search.set_up import SetUp
from fuzzer.search.sources import Proposal, Tried
from fuzzer.search.triage_queue import QueueEntry, Urgency
from fuzzer.triage.failing_case import FailingCase
from fuzzer.triage.known_triggers import KnownTriggers
from fuzzer.triage.triage import TriageResult, is_on_topic, triage
from fuzzer.workers.pool import Pool
from generators.program.program import InvalidProgram, Program
from oracles.cases import BadInput, Case, program_case
from oracles.pipeline.client import WorkerClient
from oracles.remote import InternalError
from oracles.results import reach
from oracles.results.failures import Judgement, Verdict

T = TypeVar("T")

_TICK_SECONDS = 0.25
_SAVE_SECONDS = 5.0
_LAST_LOCK_SECONDS = 2.0  # only counts are at stake then
_MOST_FRUITLESS_DRAWS = 500  # in a row without a new program, after which there is taken to be none
_CASES_PER_TRIAGE = 40  # a rough guess


@dataclass(frozen=True)
class _Job(Generic[T]):
    slot: int
    lane: Lane
    started: float
    guess: float  # the seconds that the lane was charged in advance
    then: Callable[[T], None]
    entry: QueueEntry | None = None  # what is being triaged
    urgency: Urgency | None = None
    reserved: int = 0  # cases that it may yet add


class Campaign:
    def __init__(
        self,
        options: Options,
        corpus: Corpus,
        pool: Pool,
        listener: Listener,
        started: float,
        models: Sequence[like.LikedModel] = (),
        change: Change | None = None,
    ) -> None:
        """`started` is the `time.monotonic()` that the time limit counts from. It stays near `models` or a `change`."""
        self._models, self._change, self._watch = models, change, change.watch if change else ()
        self.progress = Progress(options.seed)
        self._options, self._corpus, self._pool, self._started = options, corpus, pool, started
        self.listeners = [listener]
        self._running: dict[Future[Any], _Job[Any]] = {}
        self._heeds_the_clock = options.cases is None  # or a seed would not repeat a run
        self._seen: set[int] = set()
        self._fruitless_draws = 0  # since the last one that became a case
        self._known_sample = sampling.of_known_failures(options.seed)
        self._audit_sample = sampling.of_screened_cases(options.seed)

    def run(self) -> Progress:
        """Whatever ends it, what was found is in the corpus, and what still waits is there as pending."""
        try:
            self._prepare()
        finally:
            self._read_clock()
        try:
            self._loop()
            self._wind_up()
        except BaseException:
            self._wind_up_early()
            raise
        if self._has_run_dry() and not self.progress.cases + self.progress.internal_errors:
            judge = "PyTorch" if any(lane.exporter for lane in self._scheduler.lanes) else "ONNX"
            raise BadInput(
                f"{judge} accepts no program of these ops with these dtypes: widen --op, --dtype or --max-nodes"
            )
        return self.progress

    def adopt(self, specimen: Specimen) -> str:
        """Stores what the listener has made of a failure, and returns the id of its finding."""
        return self._books.adopt(specimen)

    def _wind_up(self) -> None:
        self._read_clock()
        self._save(self._waiting())
        self.progress.is_saved = True
        self.progress.pending = self._books.count_stored(self._waiting())

    def _wind_up_early(self) -> None:
        """The corpus itself may be what has ended the campaign, so only what it is seen to hold is counted."""
        self._corpus.file.lock_seconds = _LAST_LOCK_SECONDS
        self.progress.pending = 0
        with suppress(CorpusError):
            self.progress.pending = self._books.count_stored(self._waiting())
            self._wind_up()

    def _waiting(self) -> list[QueueEntry]:
        under_way = [job.entry for job in self._running.values() if job.entry]
        return [*under_way, *(entry for lane in self._scheduler.lanes for entry in lane.queue.waiting)]

    def _prepare(self) -> None:
        set_up = SetUp(self._options, self._corpus, self._pool, self._models, self._change)
        self._toolchain, self._scheduler, self._focus = set_up.toolchain, set_up.scheduler, set_up.topic
        self._environments, self._memories = set_up.environments, set_up.memories
        self._books = Bookkeeper(self._corpus, set_up.origin, self.progress, self._toolchain.inventory)
        for entry in self._books.pending() if self._options.triages else ():
            if lane := set_up.lane_for_an_inherited(entry.failing):
                lane.queue.push(entry)
        backends = self._toolchain.backends
        self.progress.depths = {one.name: one.installation.depth for one in backends if one.installation}
        self._tell(Started(self._toolchain, tuple(dict.fromkeys(lane.origin for lane in self._scheduler.lanes))))

    def _save(self, waiting: Sequence[QueueEntry] = ()) -> None:
        with self._corpus.writing():
            self._books.save(waiting)
            for memory in self._memories.values():
                memory.save()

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
                self._save()
                saved = time.monotonic()
            self._read_clock()
            self.progress.pending = sum(len(lane.queue) for lane in self._scheduler.lanes)
            self._tell(self.progress)

    def _read_clock(self) -> float:
        self.progress.seconds = time.monotonic() - self._started
        return self.progress.seconds

    def _give_work(self, slot: int) -> None:
        room = self._cases_left()
        searching = not self._has_run_dry() and (room is None or room > 0)
        while lane := self._scheduler.next_lane(slot < self._pool.gpu_slots, searching):
            urgency = lane.due_for_triage(searching)
            if urgency is None:
                size = lane.job_size(self._pool.job_seconds)
                return self._start_search(slot, lane, size if room is None else min(size, room))
            entry = lane.queue.pop(urgency)
            finding = None if entry.sampled_from else self._books.known_as(entry)  # it may be known by now
            if finding is None:
                return self._start_triage(slot, lane, entry, urgency)
            self._on_recognised(lane, entry, finding)
        return None

    def _has_run_dry(self) -> bool:
        return self._fruitless_draws >= _MOST_FRUITLESS_DRAWS

    def _cases_left(self) -> int | None:
        """None if there is no limit."""
        if self._options.cases is None:
            return None
        return self._options.cases - self.progress.cases - sum(job.reserved for job in self._running.values())

    def _start_search(self, slot: int, lane: Lane, count: int) -> None:
        opset, proposals = lane.plan(count)
        then = partial(self._on_drawn, slot, lane, opset, proposals)
        job = _Job(slot, lane, time.monotonic(), 0.0, then, reserved=len(proposals))
        self._submit(job, partial(tasks.programs_for, proposals=proposals))

    def _start_triage(self, slot: int, lane: Lane, entry: QueueEntry, urgency: Urgency) -> None:
        now = time.monotonic()
        then = partial(self._on_triaged, lane, entry, now)
        job = _Job(slot, lane, now, lane.pace.seconds_per_case * _CASES_PER_TRIAGE, then, entry, urgency)
        known = KnownTriggers() if entry.sampled_from else self._books.known.about(entry.failing)
        self._submit(
            job, partial(triage, failing=entry.failing, known=known, toolchain=self._toolchain, focus=self._focus)
        )

    def _submit(self, job: _Job[T], task: Callable[[WorkerClient], T]) -> None:
        job.lane.charge(job.guess, job.urgency)
        self._running[self._pool.submit(job.slot, tasks.counting_deaths, task)] = job

    def _finish(self, future: Future[Any]) -> None:
        job = self._running[future]
        seconds = time.monotonic() - job.started
        self.progress.by_exporter[job.lane.origin].seconds += seconds
        if self._heeds_the_clock:
            job.lane.charge(seconds - job.guess, job.urgency)
            if job.entry and job.lane.transforms:
                job.lane.transforms.charge(job.entry.failing.case.steps, seconds)
        error = future.exception()
        if isinstance(error, BadInput):
            raise error
        if isinstance(error, InvalidProgram) and job.entry and job.entry.is_inherited:
            self._corpus.warn_once(f"finding {job.entry.pending} is damaged: {error}")
        elif error:
            self._fruitless_draws += job.reserved
            self.report_internal_error(error)
        else:
            result, deaths = future.result()
            self.progress.side_deaths += deaths
            job.then(result)
        del self._running[future]

    def _on_drawn(
        self, slot: int, lane: Lane, opset: int, proposals: list[Proposal], drawn: list[Program | None]
    ) -> None:
        fresh = []
        for proposal, program in zip(proposals, drawn, strict=True):
            if program is None:
                self._learn(lane, Tried(proposal, opset, Outcome.BARREN))
            if program is None or not fits(proposal, program, self._options.max_nodes):
                continue
            if (fingerprint := hash((lane.exporter, program.digest))) not in self._seen:
                self._seen.add(fingerprint)
                fresh.append((proposal, program_case(program, lane.exporter, opset)))
        self._fruitless_draws += len(proposals) - len(fresh)
        if fresh:
            then, guess = partial(self._on_judged, lane, fresh), lane.pace.seconds_per_case * len(fresh)
            job = _Job(slot, lane, time.monotonic(), guess, then, reserved=len(fresh))
            orders = self._orders(lane, opset, [case for _, case in fresh])
            self._submit(job, partial(tasks.judge_all, orders=orders, backends=lane.backends, watch=self._watch))

    def _orders(self, lane: Lane, opset: int, cases: list[Case]) -> list[tasks.ToJudge]:
        if lane.transforms:
            plans = lane.transforms.plan(len(cases), opset, lane.queue.waiting)
            return [tasks.ToJudge(case, steps=steps) for case, steps in zip(cases, plans, strict=True)]
        is_screened = bool(lane.exporter) and self._toolchain.inventory.exporter(lane.exporter).can_skip_its_capture
        return [
            tasks.ToJudge(case, is_screened and case.program.is_traceable and self._audit_sample.takes_the_next())
            for case in cases
        ]

    def _on_judged(
        self, lane: Lane, fresh: list[tuple[Proposal, Case]], results: list[tasks.Judged | InternalError]
    ) -> None:
        for (proposal, case), result in zip(fresh, results, strict=True):
            if isinstance(result, InternalError):
                self._fruitless_draws += 1
                self.report_internal_error(result)
            elif result.judgement.rejected:
                self._fruitless_draws += 1
            else:
                self._fruitless_draws = 0
                if result.is_audited:
                    self.progress.passes_audited += 1
                    self.progress.passes_overturned += bool(result.judgement.failures)
                self._absorb(lane, proposal, case, result if self._heeds_the_clock else replace(result, seconds=0))

    def _note_failures(self, lane: Lane, proposal: Proposal, case: Case, judgement: Judgement, seconds: float) -> None:
        ends_in_its_lone_op = proposal.lone_op is not None and proposal.lone_op[0] == case.subject.ops[-1]
        for failure in judgement.failures:
            failing = FailingCase(case, failure, judgement.traits_of(failure))
            if failure.verdict != Verdict.UNSPECIFIED:
                self._tell(FailureSeen(failing))
            if not self._options.triages:
                continue
            if failure.verdict == Verdict.BUG:
                leads = failure is judgement.bugs[0] and not case.steps
                self._take_up(lane, QueueEntry(failing, leads_its_case=leads, is_slow=lane.pace.is_slow(seconds)))
            elif ends_in_its_lone_op:
                self._books.keep_unshrunk(failing)

    def _absorb(self, lane: Lane, proposal: Proposal, case: Case, result: tasks.Judged) -> None:
        ops, judgement, seconds = case.subject.ops, result.judgement, result.seconds
        # Where the search is for the bugs of transforms, a wrong export is only a model that they cannot be given.
        for its_case, its_judgement in result.transformed if lane.transforms else [(case, judgement)]:
            self._note_failures(lane, proposal, its_case, its_judgement, seconds)
        outcome = _outcome(judgement)
        for counts in (self.progress, self.progress.by_exporter[lane.origin]):
            counts.cases += 1
            counts.nodes += len(ops)
        if outcome == Outcome.GAP:
            self.progress.gaps += 1
            self.progress.known_failures += 1
        if outcome == Outcome.UNCHECKED or (outcome == Outcome.BUG and lane.transforms):
            self.progress.unchecked_cases += 1
        lane.pace.record(seconds or None, case.program.is_dynamic)
        calls = tuple(zip(ops, judgement.operand_dtypes, strict=False))
        is_blocked = any(not one.run and one.verdict != Verdict.UNSPECIFIED for one in judgement.failures)
        reached = judgement.reached.union(*(other.reached for _, other in result.transformed))
        self.progress.lines_reached.update(place for place in reached if place.startswith(reach.LINE))
        self._learn(lane, Tried(proposal, case.opset, outcome, calls, case.program, is_blocked, reached, seconds))

    def _take_up(self, met_in: Lane, entry: QueueEntry) -> None:
        lane = self._scheduler.lane_for(entry.failing) or met_in
        if finding := self._books.known_as(entry):
            self._on_recognised(lane, entry, finding)
        else:
            lane.queue.push(self._books.keep_waiting(entry))

    def _on_recognised(self, lane: Lane, entry: QueueEntry, finding: str) -> None:
        if self._known_sample.takes_the_next():
            lane.queue.push(replace(entry, sampled_from=finding))
        else:
            self._books.count_as_known(entry, finding)

    def _learn(self, lane: Lane, tried: Tried) -> None:
        lane.observe(tried)
        if memory := self._memories.get(lane):
            memory.note(tried)
        for op, dtype in tried.settled if lane.exporter else ():  # the map has torch ops only
            self._books.tally(self._environments[lane], lane.cell(tried.opset, op, dtype), tried.outcome)

    def _on_triaged(self, lane: Lane, entry: QueueEntry, started: float, result: TriageResult) -> None:
        if result.known_as:
            self._on_recognised(lane, entry, result.known_as)
        elif finding := self._books.conclude(entry, result):
            self.progress.new_ids.append(finding)
            found = self._corpus.finding(finding)
            lane.reward(found.impact)
            self._tell(Found(found, time.monotonic() - started))
            if result.specimen:
                for other_lane in self._scheduler.lanes:
                    other_lane.observe(result.specimen)
        # One shrink must not lead to another without end, nor away from the user's model.
        if entry.met_while_shrinking or self._models:
            return
        for other in result.others:
            if is_on_topic(other, self._focus):
                self._take_up(lane, QueueEntry(other, met_while_shrinking=True))

    def report_internal_error(self, error: BaseException) -> None:
        self.progress.internal_errors += 1
        self._tell(InternalErrorSeen(error))

    def _tell(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)


def _outcome(judgement: Judgement) -> Outcome:
    if judgement.bugs:
        return Outcome.BUG
    is_refused = any(failure.verdict == Verdict.GAP for failure in judgement.failures)
    if is_refused:
        return Outcome.GAP
    return Outcome.UNCHECKED if judgement.unchecked else Outcome.PASSED
