"""Works out what `show` and `report` need beyond what a campaign stores."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from corpus.findings import Extent, Finding, Specimen
from corpus.output.reports import Report
from corpus.store.corpus import Corpus
from fuzzer.recheck.extent import measure_extent
from fuzzer.recheck.prerequisites import UserFiles, runnable, toolchain_for
from fuzzer.workers.pool import Pool
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.repro import Repro

if TYPE_CHECKING:
    from oracles.repro import building
else:
    building = in_worker("oracles.repro.building")


def find_extent(corpus: Corpus, pool: Pool, finding: Finding, user_files: UserFiles) -> Extent | None:
    if missing := user_files.missing_plugins(finding):
        raise BadInput(missing)
    toolchain = toolchain_for(pool, [finding])
    extent = pool.run(measure_extent, runnable(corpus, finding, toolchain, user_files), toolchain.inventory)
    return _keep(corpus, finding, extent)


def reports(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], user_files: UserFiles, with_extent: bool = True
) -> Iterator[tuple[Finding, Report | BaseException]]:
    """Each finding's report, or what kept it from being made."""
    if not findings:
        return
    toolchain = toolchain_for(pool, findings)
    ready = []
    for finding in findings:
        try:
            ready.append((finding, runnable(corpus, finding, toolchain, user_files), corpus.extent(finding.id)))
        except BadInput as error:
            yield finding, error

    def prepare(
        worker: WorkerClient, item: tuple[Finding, Specimen, Extent | None]
    ) -> tuple[Repro, Extent | None, str]:
        finding, specimen, extent = item
        if with_extent and not extent and not user_files.missing_plugins(finding):
            extent = measure_extent(worker, specimen, toolchain.inventory)
        from_onnx = specimen.blame.is_on(specimen.failure.backend)  # its maintainers need no PyTorch
        ordinary = specimen.ordinary if with_extent else None  # only a tracker's report shows either
        second = ""
        if ordinary and ordinary.case.subject != specimen.case.subject:
            second = repro_of(worker, ordinary, finding.plugins, from_onnx).script
        return repro_of(worker, specimen, finding.plugins, from_onnx), extent, second

    for (finding, specimen, _), task in pool.map(prepare, ready, toolchain.slots):
        if failed := task.exception():
            yield finding, BadInput(str(failed)) if isinstance(failed, InvalidProgram | Died) else failed
        else:
            repro, extent, second = task.result()
            extent, versions = _keep(corpus, finding, extent), corpus.versions(finding.id)
            yield finding, Report(finding, specimen, repro, extent, versions, ordinary_script=second)


def _keep(corpus: Corpus, finding: Finding, extent: Extent | None) -> Extent | None:
    """An extent of nothing means that the bug is gone here, which is for `replay` to record."""
    if extent is None or not any(extent.opsets.values()):
        return None
    if extent != corpus.extent(finding.id):
        corpus.keep_extent(finding.id, extent)
    return extent


def repro_of(worker: WorkerClient, specimen: Specimen, plugins: Sequence[str], from_onnx: bool) -> Repro:
    case, failure = specimen.case, specimen.failure
    # A backend may look into the model for a better script, and die of the very bug that the script is about.
    return worker.attempt(
        building.build_repro, case, failure, from_onnx=from_onnx, plugins=plugins, look_inside=True
    ) or worker.call(building.build_repro, case, failure, from_onnx=from_onnx, plugins=plugins, look_inside=False)
