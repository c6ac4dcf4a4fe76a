"""Works out what `show` and `report` need beyond what a campaign stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from corpus.findings import Extent, Finding, Specimen
from corpus.impact import hides_the_harm
from corpus.output import titles
from corpus.output.reports import Report
from corpus.store.corpus import Corpus
from fuzzer.recheck.extent import measure_extent
from fuzzer.recheck.prerequisites import UserFiles, runnable, toolchain_for
from fuzzer.triage.onnx_pieces import given_to_the_transform
from fuzzer.workers.pool import Pool
from generators.program.program import InvalidProgram
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.remote import Died, in_worker
from oracles.results.repro import Repro, Start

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
    corpus: Corpus,
    pool: Pool,
    findings: Sequence[Finding],
    user_files: UserFiles,
    with_extent: bool = True,
    from_the_subject: bool = False,
) -> Iterator[tuple[Finding, Report | BaseException]]:
    """Each finding's report, or what kept it from being made. By default a script starts at its owner's part."""
    if not findings:
        return
    toolchain = toolchain_for(pool, findings)
    ready = []
    for finding in findings:
        try:
            ready.append((finding, runnable(corpus, finding, toolchain, user_files), corpus.extent(finding.id)))
        except BadInput as error:
            yield finding, error

    def prepare(worker: WorkerClient, item: tuple[Finding, Specimen, Extent | None]) -> Report:
        finding, specimen, extent = item
        if with_extent and not extent and not user_files.missing_plugins(finding):
            extent = measure_extent(worker, specimen, toolchain.inventory)
        start = Start.SUBJECT if from_the_subject else start_for_its_owner(specimen)
        ordinary = specimen.ordinary if with_extent else None  # only a tracker's report shows either
        second = ""
        is_worth_a_script = not specimen.is_a_transforms or hides_the_harm(specimen)  # which holds a whole model
        if ordinary and ordinary.case.subject != specimen.case.subject and is_worth_a_script:
            second = repro_of(worker, ordinary, finding.plugins, start).script
        if start == Start.UNTRANSFORMED_MODEL and specimen.case.subject.program:
            finding, specimen = _in_onnxs_terms(worker, finding, specimen)
        repro = repro_of(worker, specimen, finding.plugins, start)
        return Report(finding, specimen, repro, extent, {}, ordinary_script=second)

    for (finding, _, _), task in pool.map(prepare, ready, toolchain.slots):
        if failed := task.exception():
            yield finding, BadInput(str(failed)) if isinstance(failed, InvalidProgram | Died) else failed
        else:
            report = task.result()
            extent = _keep(corpus, finding, report.extent)
            yield finding, replace(report, extent=extent, versions=corpus.versions(finding.id))


def start_for_its_owner(specimen: Specimen) -> Start:
    if specimen.is_a_transforms:
        return Start.UNTRANSFORMED_MODEL
    return Start.FINISHED_MODEL if specimen.blame.is_on(specimen.failure.backend) else Start.SUBJECT


def _in_onnxs_terms(worker: WorkerClient, finding: Finding, specimen: Specimen) -> tuple[Finding, Specimen]:
    """With the fewest nodes, if some fail by themselves."""
    piece = given_to_the_transform(worker, specimen)
    if piece is None:
        return finding, specimen
    cut = replace(specimen, case=piece.case, failure=piece.failure, traits={}, stand_ins=(), passing_shape=None)
    return replace(finding, title=titles.title(replace(cut, ordinary=None, spares_the_default_opset=False))), cut


def _keep(corpus: Corpus, finding: Finding, extent: Extent | None) -> Extent | None:
    """An extent of nothing means that the bug is gone here, which is for `replay` to record."""
    if extent is None or not any(extent.opsets.values()):
        return None
    if extent != corpus.extent(finding.id):
        corpus.keep_extent(finding.id, extent)
    return extent


def repro_of(worker: WorkerClient, specimen: Specimen, plugins: Sequence[str], start: Start) -> Repro:
    case, failure = specimen.case, specimen.failure
    # A backend may look into the model for a better script, and die of the very bug that the script is about.
    return worker.attempt(
        building.build_repro, case, failure, start=start, plugins=plugins, look_inside=True
    ) or worker.call(building.build_repro, case, failure, start=start, plugins=plugins, look_inside=False)
