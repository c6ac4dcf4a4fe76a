"""Puts a user's own files through the oracles."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from corpus.findings import Specimen
from corpus.identity import signature
from fuzzer.models.checked import NOT_SEARCHED, Checked, Problem
from fuzzer.models.files import Opened
from fuzzer.models.input_search import Budget, Search, search
from fuzzer.models.problems import problems_of
from fuzzer.models.refusals import Refusal, Refusals, all_refusals
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import Toolchain
from oracles.cases import Case, OnnxFile
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.failures import Flaw, Judgement, Verdict

if TYPE_CHECKING:
    from oracles.subjects import onnx_file
else:
    onnx_file = in_worker("oracles.subjects.onnx_file")

Read = Callable[[WorkerClient, str], Opened]
FollowUp = Callable[[WorkerClient, Checked], Checked]  # further work on a file, while its worker still has it loaded


@dataclass(frozen=True)
class Checker:
    toolchain: Toolchain
    budget: Budget | None  # None for no search
    reduces: bool = True
    follow_ups: Sequence[FollowUp] = ()

    def check_all(self, pool: Pool, files: Sequence[str], read: Read) -> Iterator[Checked]:
        """In the order given."""
        done: dict[int, Checked] = {}
        turn = 0
        for (index, file), task in pool.map(
            lambda worker, item: self.check(worker, item[1], read), enumerate(files), self.toolchain.slots
        ):
            done[index] = Checked(file, error=task.exception()) if task.exception() else task.result()
            while turn in done:
                yield done.pop(turn)
                turn += 1

    def check(self, worker: WorkerClient, file: str, read: Read) -> Checked:
        leaves_traces = True
        try:
            opened = read(worker, file)
            leaves_traces = _leaves_traces(opened.case)
            checked = replace(self._judged(worker, file, opened.case), warnings=opened.warnings)
            for follow_up in self.follow_ups:
                checked = follow_up(worker, checked)
            return checked
        finally:
            if leaves_traces:
                worker.runner.retire()

    def _judged(self, worker: WorkerClient, file: str, case: Case) -> Checked:
        started = time.monotonic()
        own = worker.judge(case, self.toolchain.names)
        searched = _search(worker, case, own, self.budget.after(time.monotonic() - started)) if self.budget else None
        refusals = all_refusals(worker, case, own) if self.reduces else Refusals()
        seen = [(case, failure) for failure in own.failures if not refusals.explain(failure)]
        seen += [(one.case, one.failure) for one in searched.breaks] if searched else []
        problems: dict[tuple[str, ...], Problem] = {}
        caveats = [*own.caveats, *refusals.caveats]
        for its_case, failure in seen:
            found = problems_of(worker, its_case, failure, self.toolchain, self.reduces)
            if not found:
                caveats.append(f"this showed once, and not again: {failure.message}")
            for problem in found:
                problems.setdefault(signature(problem.specimen), problem)
        # These are not merged by their signatures: one cause on two lines is two things to change.
        found = [*problems.values(), *(self._refused(worker, case, one) for one in refusals.found)]
        unchecked = replace(own, caveats=(*caveats, *([NOT_SEARCHED] if self.budget and own.bugs else []))).unchecked
        return Checked(
            file,
            case,
            tuple(sorted(found, key=lambda problem: problem.verdict != Verdict.BUG)),
            own.depths,
            unchecked=unchecked,
            caveats=tuple(dict.fromkeys(caveats)),
            own_inputs_judged=own.inputs_judged,
            search=searched,
        )

    def _refused(self, worker: WorkerClient, case: Case, refusal: Refusal) -> Problem:
        (problem,) = problems_of(worker, case, refusal.failure, self.toolchain, reduces=False)
        return replace(problem, specimen=replace(problem.whole, case=refusal.piece or case))


def for_keeping(worker: WorkerClient, checked: Checked) -> Checked:
    """With specimens that outlast their worker, and so can go into a corpus."""

    def lasting(specimen: Specimen) -> Specimen:
        return replace(specimen, case=worker.call(onnx_file.for_keeping, specimen.case))

    return replace(checked, problems=tuple(replace(one, specimen=lasting(one.specimen)) for one in checked.problems))


def _search(worker: WorkerClient, case: Case, own: Judgement, budget: Budget) -> Search | None:
    """Beside a bug on its own inputs, each further failure might be that one again."""
    refusing = {
        failure.backend
        for failure in own.failures
        if failure.verdict == Verdict.GAP and failure.kind != Flaw.SHAPE_RANGE
    }
    backends = [name for name in own.depths if name not in refusing]
    return search(worker, case, backends, own, budget) if backends and not own.bugs else None


def _leaves_traces(case: Case) -> bool:
    """A script may have changed anything in its process, and a large model's weights last as long as that."""
    return not isinstance(case.subject, OnnxFile) or bool(case.subject.path)
