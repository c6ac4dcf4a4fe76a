"""Which cures to try on a fault, the least invasive first. They follow from its blame, and from no list of bugs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.models.checked import Problem
from generators.program.render import render
from oracles.cases import Case, OnnxFile, Script
from oracles.pipeline.client import WorkerClient
from oracles.remote import in_worker
from oracles.results.blame import EXPORT_OPTIMIZER, EXPORTER, MODEL, Blame, Pass
from oracles.results.failures import Failure
from oracles.results.installed import Inventory
from oracles.workarounds.cures import (
    Cure,
    Cures,
    OtherExporter,
    OtherOpset,
    Rewritten,
    WithoutGrad,
    WithoutOptimizer,
    WithoutPass,
    WithoutRule,
    WithoutTransform,
    cured,
    those_of,
)

if TYPE_CHECKING:
    from oracles.blame import experiments, guilty_ops
else:
    experiments = in_worker("oracles.blame.experiments")
    guilty_ops = in_worker("oracles.blame.guilty_ops")


@dataclass(frozen=True)
class Fault:
    failure: Failure  # as the whole model has it
    blame: Blame
    piece: Case | None = None  # a script of a few of the model's calls that fail by themselves
    onnx_ops: tuple[str, ...] = ()  # or the ONNX nodes that do

    @classmethod
    def of(cls, problem: Problem, scratch: Path) -> "Fault":
        """A piece of the model is written to the folder `scratch`, since cures are for scripts."""
        part = problem.specimen
        fault = cls(replace(problem.whole.failure, user_line=part.failure.user_line), part.blame)
        if part.case.subject.program is None:
            return replace(fault, onnx_ops=part.ops) if isinstance(part.case.subject, OnnxFile) else fault
        path = scratch / f"piece{len(list(scratch.iterdir()))}.py"
        path.write_text(render(part.case.program), encoding="utf-8")
        return replace(fault, piece=replace(part.case, subject=Script(str(path))))


def narrow_cures(worker: WorkerClient, case: Case, cures: Cures, fault: Fault) -> Iterator[Cure]:
    """Those that keep the exporter and the opset, for a fault that is left after `cures`."""
    project, site = fault.blame.project, fault.blame.site
    if project == MODEL:  # its own code has chosen a branch or a size, before any op
        return
    if project == EXPORT_OPTIMIZER and WithoutOptimizer() not in cures:
        if isinstance(site, Pass):
            yield WithoutRule(site.name)
        yield WithoutOptimizer()
    if project == EXPORTER and not cures:
        yield WithoutGrad()
    piece = worker.attempt(guilty_ops.ops_of, cured(fault.piece, cures)) if fault.piece else None
    whole = cured(case, cures)
    rewrites = worker.attempt(guilty_ops.rewrites_for, whole, fault.failure, piece or (), fault.onnx_ops) or ()
    done = {cure.op for cure in those_of(Rewritten, cures)}  # a decomposition may lead back to its own op
    yield from (rewrite for rewrite in rewrites if rewrite.op not in done)
    for step in whole.steps:
        if worker.call(experiments.describe_transform, step).project == project:
            if isinstance(site, Pass) and not step.skip:
                yield WithoutPass(step, site.name)
            yield WithoutTransform(step)


def broad_cures(inventory: Inventory, case: Case) -> Iterator[Cure]:
    """Other opsets, the nearest first, and then the other exporter."""
    own = inventory.exporter(case.exporter)
    likely = {case.opset + 1, case.opset - 1, own.default_opset, own.opsets[-1]}
    others = likely.intersection([*own.opsets, *own.converts_to]) - {case.opset}
    if case.opset >= own.opsets[0]:  # a conversion down starts from a model that has the fault
        others -= set(own.converts_to)
    yield from map(OtherOpset, sorted(others, key=lambda opset: (abs(opset - case.opset), -opset)))
    for other in inventory.exporters:
        if other is not own and not other.problem:
            same = case.opset if case.opset in other.converts_to else other.nearest_opset(case.opset)
            yield from (OtherExporter(other.name, opset) for opset in dict.fromkeys([same, other.default_opset]))
