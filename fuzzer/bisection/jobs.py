"""From findings to the scripts that are run with each release."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from corpus.findings import Finding
from corpus.output.reports import Report
from corpus.packages import Package, blamed_package
from corpus.store.corpus import Corpus
from fuzzer.bisection.bisecting import Answer, Job
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.recheck.report_building import reports, repro_of, start_for_its_owner
from fuzzer.workers.pool import Pool
from generators.program.program import ONNX_NODE, Call, Leaf, Program, Ref
from generators.program.values import from_array
from oracles.cases import BadInput
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import DEATHS
from oracles.results.repro import Start


def jobs_for(
    corpus: Corpus, pool: Pool, findings: Sequence[Finding], chosen: Package | None, user_files: UserFiles
) -> tuple[dict[Package, list[Job]], list[Answer]]:
    """And the answers for those that cannot be bisected."""
    jobs, unanswered = defaultdict(list), []
    whole_way = chosen is not None and chosen.is_of_the_export
    for finding, report in list(
        reports(corpus, pool, findings, user_files, with_extent=False, from_the_subject=whole_way)
    ):
        package = chosen or blamed_package(finding)
        if isinstance(report, BaseException) and not isinstance(report, BadInput):
            raise report
        if package is None:
            unanswered.append(Answer(finding, None, reason="no package is blamed: name one with --package"))
        elif isinstance(report, BadInput):
            unanswered.append(Answer(finding, package.name, reason=str(report)))
        elif package.module not in report.repro.script and not (package.is_of_the_export and finding.exporter):
            unanswered.append(Answer(finding, package.name, reason=f"its script does not use {package.name}"))
        else:
            control = pool.run(_control, report, whole_way) if finding.symptom in DEATHS else ""
            jobs[package].append(Job(finding, report.repro.script, control))
    return jobs, unanswered


def _control(worker: WorkerClient, report: Report, whole_way: bool) -> str:
    specimen = report.specimen
    op, spelling = ("neg", "torch.neg") if specimen.case.exporter else ("Neg", ONNX_NODE)
    call = Call(op, spelling, (Ref("x0"),), results=("v0",))
    trivial = Program((Leaf("x0", from_array(np.ones(2, np.float32))),), (call,), ("v0",))
    start = Start.SUBJECT if whole_way else start_for_its_owner(specimen)
    try:
        return repro_of(
            worker, replace(specimen, case=specimen.case.with_program(trivial)), report.finding.plugins, start
        ).script
    except BadInput:  # even that does not get so far here
        return ""
