"""How far a finding reaches: its case at other opsets, in other dtypes and through the other exporters."""

from dataclasses import replace

from corpus.findings import Extent, Specimen
from generators.program.dtypes import DTYPES
from generators.program.model import Program
from generators.shrink.tensors import retyped
from oracles.cases import Case
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import Inventory, Symptom


def measure_extent(worker: WorkerClient, specimen: Specimen, inventory: Inventory) -> Extent | None:
    """None for a user's file, and for a hang, where every try would take the whole time limit."""
    case, failure, program = specimen.case, specimen.failure, specimen.case.subject
    if not isinstance(program, Program) or failure.symptom == Symptom.TIMEOUT:
        return None
    backends = (failure.backend,) if failure.backend else ()

    def fails(other: Case) -> bool | None:
        judgement = worker.judge(other, backends, quick=True)
        if judgement.rejected:
            return None
        if other.exporter != case.exporter:  # which has other words and other nodes for the same fault
            return any(bug.symptom == failure.symptom for bug in judgement.bugs)
        return judgement.like(failure) is not None

    own = {exporter.name: exporter.opsets for exporter in inventory.exporters}
    tried = {case.opset, *own[case.exporter]}
    if case.opset not in own[case.exporter]:
        tried.update(*(exporter.converts_to for exporter in inventory.exporters if exporter.name == case.exporter))
    opsets = {opset: bool(fails(replace(case, opset=opset))) for opset in sorted(tried)}
    dtypes = {
        dtype: fails(replace(case, subject=retyped(program, case.dtypes[0], dtype))) for dtype in DTYPES if case.dtypes
    }
    exporters = {
        name: bool(fails(replace(case, exporter=name, opset=min(max(case.opset, own[name][0]), own[name][-1]))))
        for name in own
        if name != case.exporter
    }
    return Extent(opsets, {dtype: result for dtype, result in dtypes.items() if result is not None}, exporters)
