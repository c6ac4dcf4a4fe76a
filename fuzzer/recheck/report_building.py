"""Works out what `show` and `report` need beyond what a campaign stores."""

from collections.abc import Iterator, Sequence

from corpus.findings import Extent, Finding, Specimen
from corpus.output.reports import Report
from corpus.store.corpus import Corpus
from fuzzer.recheck.extent import measure_extent
from fuzzer.recheck.requirements import Trusted, runnable, toolchain_for
from fuzzer.workers.pool import Pool
from generators.program.model import InvalidProgram
from oracles.cases import BadInput
from oracles.pipeline.client import Lab
from oracles.remote import Died
from oracles.results.failures import Exhibit


def find_extent(corpus: Corpus, pool: Pool, finding: Finding, trusted: Trusted) -> Extent | None:
    if missing := trusted.missing_plugins(finding):
        raise BadInput(missing)
    toolchain = toolchain_for(pool, [finding])
    extent = pool.run(measure_extent, runnable(corpus, finding, toolchain, trusted), toolchain.inventory)
    return _keep(corpus, finding, extent)


def reports(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], trusted: Trusted, with_extent: bool = True
) -> Iterator[tuple[Finding, Report | BaseException]]:
    """Each finding's report, or what kept it from being made."""
    toolchain = toolchain_for(pool, findings)
    ready = []
    for finding in findings:
        try:
            ready.append((finding, runnable(corpus, finding, toolchain, trusted), corpus.extent(finding.id)))
        except BadInput as error:
            yield finding, error

    def prepare(lab: Lab, item: tuple[Finding, Specimen, Extent | None]) -> tuple[Exhibit, Extent | None]:
        finding, specimen, extent = item
        if with_extent and not extent and not trusted.missing_plugins(finding):
            extent = measure_extent(lab, specimen, toolchain.inventory)
        return _exhibit(lab, finding, specimen), extent

    for (finding, specimen, _), task in pool.map(prepare, ready, toolchain.slots):
        if failed := task.exception():
            yield finding, BadInput(str(failed)) if isinstance(failed, InvalidProgram | Died) else failed
        else:
            exhibit, extent = task.result()
            yield (
                finding,
                Report(finding, specimen, exhibit, _keep(corpus, finding, extent), corpus.versions(finding.id)),
            )


def _keep(corpus: Corpus, finding: Finding, extent: Extent | None) -> Extent | None:
    """An extent of nothing means that the bug is gone here, which is for `replay` to record."""
    if extent is None or not any(extent.opsets.values()):
        return None
    if extent != corpus.extent(finding.id):
        corpus.keep_extent(finding.id, extent)
    return extent


def _exhibit(lab: Lab, finding: Finding, specimen: Specimen) -> Exhibit:
    backend = specimen.failure.backend
    from_onnx = bool(backend) and finding.blame.startswith(backend)  # its maintainers need no PyTorch
    arguments = specimen.case, specimen.failure, from_onnx, finding.plugins
    try:
        exhibit: Exhibit = lab.call("oracles.repro.script:exhibit", *arguments, True)
    except Died:
        exhibit = lab.call("oracles.repro.script:exhibit", *arguments, False)
    return exhibit
