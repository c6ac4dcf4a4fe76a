"""Holds findings against the baseline: which it has too, and which it has that are gone here."""

from collections.abc import Sequence

from corpus.findings import Finding, Specimen
from corpus.store.corpus import Corpus
from fuzzer.recheck.other_python import compare
from fuzzer.recheck.prerequisites import UserFiles, runnable
from fuzzer.recheck.replay import ReplayResult, rerun_with_spares, runnable_spares
from fuzzer.recheck.report_building import repro_of
from fuzzer.regressions.baseline import Baseline
from fuzzer.workers.pool import Pool
from fuzzer.workers.toolchain import Toolchain
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import Symptom
from oracles.results.repro import Start


def not_in_the_baseline(corpus: Corpus, pool: Pool, findings: Sequence[Finding], baseline: Baseline) -> list[Finding]:
    """A bug is excused only if it is seen to be there: not if its script could not run."""
    doubtful = [finding for finding in findings if not _shows_there(corpus.specimen(finding.id), baseline)]
    others = [baseline.scripts_in(baseline.python)] if doubtful else []
    results = dict(compare(corpus, pool, doubtful, UserFiles(baseline.plugins), others))
    return [finding for finding in doubtful if results[finding][0].result != ReplayResult.STILL_FAILING]


def fixed_here(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], toolchain: Toolchain, baseline: Baseline
) -> list[Finding]:
    """Those that fail there and pass here. Their status stays: the change may never be merged."""
    ready = {}
    for finding in findings:
        try:
            specimen = runnable(corpus, finding, toolchain, UserFiles(baseline.plugins))
        except BadInput:  # it is for another backend or transform, or for a user's file
            continue
        if finding.rate == 1 and finding.symptom != Symptom.TIMEOUT:
            ready[finding] = specimen, runnable_spares(corpus, finding, specimen)

    def passes_here(worker: WorkerClient, finding: Finding) -> bool:
        specimen, spares = ready[finding]
        if worker.screen(specimen.case, specimen.failure.backends, specimen.failure).like(specimen.failure):
            return False
        return rerun_with_spares(worker, specimen, spares)[0] == ReplayResult.FIXED

    passing = set()
    for finding, task in pool.map(passes_here, ready, toolchain.slots):
        if isinstance(error := task.exception(), BadInput | InvalidProgram):
            corpus.warn_once(f"finding {finding.id} cannot be run: {error}")
        elif task.result():
            passing.add(finding)
    return [one for one in ready if one in passing and _fails_there(pool, one, ready[one][0], baseline)]


def _shows_there(specimen: Specimen, baseline: Baseline) -> bool | None:
    """None if the worker there cannot tell."""
    judgement = baseline.judge(0, specimen.case, specimen.failure.backends, traced=False)
    return None if judgement is None else judgement.like(specimen.failure) is not None


def _fails_there(pool: Pool, finding: Finding, specimen: Specimen, baseline: Baseline) -> bool:
    if (shows := _shows_there(specimen, baseline)) is not None:
        return shows
    script = pool.run(repro_of, specimen, finding.plugins, Start.SUBJECT).script
    return next(baseline.runs_there(specimen, script)).result == ReplayResult.STILL_FAILING
