"""How far a finding reaches: its case at other opsets, in other dtypes and through the other exporters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from corpus.findings import Extent, Instead, Specimen
from generators.program.dtypes import DTYPES
from generators.shrink.tensors import retyped
from oracles.cases import OLDEST_OPSET, Case
from oracles.pipeline.client import WorkerClient
from oracles.results.failures import Judgement, Symptom, Verdict
from oracles.results.installed import Inventory

T = TypeVar("T")


def measure_extent(worker: WorkerClient, specimen: Specimen, inventory: Inventory) -> Extent | None:
    """None for a user's file, and for a hang, where every try would take the whole time limit."""
    case, failure, program = specimen.case, specimen.failure, specimen.case.subject.program
    if program is None or failure.symptom == Symptom.TIMEOUT:
        return None

    instead: dict[str, Instead] = {}

    def fails_alike(others: Mapping[T, Case]) -> dict[T, bool]:
        """Without those that PyTorch rejects."""
        results = {}
        for key, other in others.items():
            judgement = worker.rejudge(other, failure, quick=True)
            if judgement.rejected:
                continue
            if other.exporter == case.exporter:
                results[key] = judgement.much_like(failure) is not None
            else:  # it has other words and other nodes for the same fault
                results[key] = any(bug.symptom == failure.symptom for bug in judgement.bugs)
            if not results[key]:
                instead[str(key)] = _instead(judgement)
        return results

    opsets = {opset: replace(case, opset=opset) for opset in sorted({case.opset, *_other_opsets(case, inventory)})}
    dtypes = {
        dtype: case.with_program(retyped(program, first, dtype))
        for first in case.subject.dtypes[:1]
        for dtype in DTYPES
    }
    exporters = {
        other.name: replace(case, exporter=other.name, opset=other.nearest_opset(case.opset))
        for other in inventory.exporters
        if case.exporter not in ("", other.name)
    }
    return Extent(fails_alike(opsets), fails_alike(dtypes), fails_alike(exporters), instead)


def _other_opsets(case: Case, inventory: Inventory) -> Sequence[int]:
    if case.is_a_graph:
        return range(OLDEST_OPSET, inventory.newest_opset + 1)
    own = inventory.exporter(case.exporter)
    return own.opsets if case.opset in own.opsets else (*own.opsets, *own.converts_to)


def _instead(judgement: Judgement) -> Instead:
    if judgement.bugs:
        return Instead.FAILS_OTHERWISE
    if any(failure.verdict == Verdict.GAP for failure in judgement.failures):
        return Instead.REFUSED
    return Instead.UNCHECKED if judgement.unchecked else Instead.PASSES
