"""Runs stored findings again, to see which are still there."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum

from corpus.findings import Finding, Specimen, Status, Versions
from corpus.store.corpus import Corpus
from corpus.store.database import ReadOnly
from corpus.store.rows import Damaged
from corpus.store.spares import Kept
from fuzzer.recheck.prerequisites import UserFiles, runnable, toolchain_for
from fuzzer.workers.pool import Pool
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import Depth, Failure, Judgement, Verdict

NOT_RECORDED = "it is read-only, so the results are not recorded"
_PARTLY_FIXED = "its first case passes, and another still fails"
_TRIES_IF_FLAKY = 20
_DEPTHS = list(Depth)


class ReplayResult(StrEnum):
    STILL_FAILING = "still failing"
    REGRESSED = "regressed"
    FIXED = "fixed"
    CHANGED = "changed"  # it fails in another way, which may hide the old one
    COULD_NOT_RUN = "could not run"


@dataclass(frozen=True)
class Replayed:
    finding: Finding  # with its status brought up to date
    result: ReplayResult
    message: str = ""
    error: BaseException | None = None  # what kept it from running, unless that is only something missing here

    @property
    def is_a_bug(self) -> bool:
        fails = self.result in (ReplayResult.STILL_FAILING, ReplayResult.REGRESSED, ReplayResult.CHANGED)
        return fails and self.finding.verdict == Verdict.BUG and self.finding.status.is_live


def replay(corpus: Corpus, pool: Pool, findings: Sequence[Finding], user_files: UserFiles) -> Iterator[Replayed]:
    if not findings:
        return
    toolchain = toolchain_for(pool, findings)
    versions = toolchain.versions()
    ready = []
    for finding in findings:
        try:
            ready.append((finding, runnable(corpus, finding, toolchain, user_files)))
        except BadInput as error:
            damage = error if isinstance(error, Damaged) and finding.status.is_live else None
            yield _record(corpus, versions, Replayed(finding, ReplayResult.COULD_NOT_RUN, str(error), damage))
    spares = {finding.id: runnable_spares(corpus, finding, specimen) for finding, specimen in ready}

    def rerun(worker: WorkerClient, pair: tuple[Finding, Specimen]) -> tuple[ReplayResult, str, list[Kept]]:
        return rerun_with_spares(worker, pair[1], spares[pair[0].id])

    for (finding, _), task in pool.map(rerun, ready, toolchain.slots):
        if failed := task.exception():
            message = str(failed).strip().splitlines()[-1] if str(failed).strip() else type(failed).__name__
            failed = (
                BadInput(f"finding {finding.id}: {failed}") if isinstance(failed, BadInput | InvalidProgram) else failed
            )
            yield _record(corpus, versions, Replayed(finding, ReplayResult.COULD_NOT_RUN, message, failed))
            continue
        result, message, failing_spares = task.result()
        if result == ReplayResult.FIXED and (missing := user_files.missing_plugins(finding)):
            result, message = ReplayResult.COULD_NOT_RUN, missing
        if failing_spares and not user_files.missing_plugins(finding):  # a report needs a case that fails
            with suppress(ReadOnly):
                corpus.replace_specimens(finding.id, failing_spares)
        yield _record(corpus, versions, Replayed(finding, result, message))


def runnable_spares(corpus: Corpus, finding: Finding, leading: Specimen) -> list[Kept]:
    """Those that need nothing more than the leading case does."""
    return [
        spare
        for spare in corpus.spares(finding.id)
        if set(spare.plugins) <= set(finding.plugins)
        and (spare.specimen.failure.backend, spare.specimen.case.steps) == (leading.failure.backend, leading.case.steps)
    ]


def rerun_with_spares(
    worker: WorkerClient, specimen: Specimen, spares: Sequence[Kept]
) -> tuple[ReplayResult, str, list[Kept]]:
    """A fix for one spelling or dtype is no fix for the finding. Also returns the spare cases that show that."""
    result, message = _rerun(worker, specimen)
    if result != ReplayResult.FIXED:
        return result, message, []
    failing = [spare for spare in spares if _rerun(worker, spare.specimen)[0] == ReplayResult.STILL_FAILING]
    return (ReplayResult.STILL_FAILING, _PARTLY_FIXED, failing) if failing else (result, message, [])


def _rerun(worker: WorkerClient, specimen: Specimen) -> tuple[ReplayResult, str]:
    failure = specimen.failure
    for _ in range(1 if specimen.rate == 1 else _TRIES_IF_FLAKY):
        judgement = worker.rejudge(specimen.case, failure)
        if judgement.like(failure):
            return ReplayResult.STILL_FAILING, ""
    return _without_the_failure(failure, judgement)


def _without_the_failure(failure: Failure, judgement: Judgement) -> tuple[ReplayResult, str]:
    if judgement.rejected:
        return ReplayResult.COULD_NOT_RUN, f"the program can no longer be judged: {judgement.rejected}"
    for other in judgement.failures:
        # A clear refusal by the one that used to go wrong is a fix. One that comes earlier only hides the bug.
        if other.verdict != Verdict.GAP or (other.backend, other.project) != (failure.backend, failure.project):
            return ReplayResult.CHANGED, other.message
        return ReplayResult.FIXED, f"now refused: {other.message}"
    depth = judgement.depths.get(failure.backend)
    if failure.depth and depth and _DEPTHS.index(depth) < _DEPTHS.index(failure.depth):
        return ReplayResult.COULD_NOT_RUN, f"it was seen at depth {failure.depth}, and here the model gets to {depth}"
    if judgement.caveats:
        return ReplayResult.COULD_NOT_RUN, judgement.caveats[0]
    return ReplayResult.FIXED, ""


def _record(corpus: Corpus, versions: Versions, replayed: Replayed) -> Replayed:
    try:
        with corpus.writing():
            # A person may have decided about it since the replay began.
            before = corpus.finding(replayed.finding.id) if corpus.id_for(replayed.finding.id) else replayed.finding
            replayed = _with_new_status(replace(replayed, finding=before))
            environment = corpus.environment(versions)
            if replayed.result in (ReplayResult.STILL_FAILING, ReplayResult.REGRESSED):
                corpus.saw_again(before.id, environment)
            if replayed.finding.status != before.status:
                corpus.update(before.id, status=replayed.finding.status)
            corpus.record_replay(before.id, environment, replayed.result, replayed.message)
    except ReadOnly:
        corpus.warn_once(NOT_RECORDED)
    return _with_new_status(replayed)


def _with_new_status(replayed: Replayed) -> Replayed:
    finding = replayed.finding
    if replayed.result == ReplayResult.STILL_FAILING and finding.status == Status.FIXED:
        return replace(replayed, finding=replace(finding, status=Status.REGRESSED), result=ReplayResult.REGRESSED)
    if replayed.result == ReplayResult.FIXED and finding.status.is_live:
        return replace(replayed, finding=replace(finding, status=Status.FIXED))
    return replayed
