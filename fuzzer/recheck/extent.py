"""How far a finding reaches: its case at other opsets, in other dtypes and through the other exporters."""

from dataclasses import replace

from corpus.findings import Extent, Specimen
from generators.program.dtypes import DTYPES
from generators.shrink.tensors import retyped
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import Symptom
from oracles.results.installed import Inventory


def measure_extent(worker: WorkerClient, specimen: Specimen, inventory: Inventory) -> Extent | None:
    """None for a user's file, and for a hang, where every try would take the whole time limit."""
    case, failure, program = specimen.case, specimen.failure, specimen.case.subject.program
    if program is None or failure.symptom == Symptom.TIMEOUT:
        return None

    def fails(other: Case) -> bool | None:
        judgement = worker.rejudge(other, failure, quick=True)
        if judgement.rejected:
            return None
        if other.exporter != case.exporter:  # which has other words and other nodes for the same fault
            return any(bug.symptom == failure.symptom for bug in judgement.bugs)
        return judgement.like(failure) is not None

    own = inventory.exporter(case.exporter)
    tried = {case.opset, *own.opsets}
    if case.opset not in own.opsets:
        tried.update(own.converts_to)
    opsets = {opset: bool(fails(replace(case, opset=opset))) for opset in sorted(tried)}
    dtypes = {
        dtype: fails(case.with_program(retyped(program, first, dtype)))
        for first in case.subject.dtypes[:1]
        for dtype in DTYPES
    }
    exporters = {
        other.name: bool(fails(replace(case, exporter=other.name, opset=other.nearest_opset(case.opset))))
        for other in inventory.exporters
        if other is not own
    }
    return Extent(opsets, {dtype: result for dtype, result in dtypes.items() if result is not None}, exporters)
