"""The steps that an export and a run imply, and which of them `torch.onnx.export` takes by itself."""

from dataclasses import replace

from oracles.backends.base import Backend
from oracles.cases import Case, Step
from oracles.exporters.base import ExportCall, Exporter
from oracles.exporters.registry import EXPORTERS
from oracles.stages import Stage
from oracles.transforms.backend_optimizer import BackendOptimizer
from oracles.transforms.version_converter import VersionConverter


def spell_out(case: Case, optimizing_backend: str = "") -> Case:
    """The same pipeline as a bare export, at an opset that the exporter targets, and a list of every step."""
    if case.is_spelled_out:
        return case
    opset, steps = case.opset, list(case.steps)
    if case.exporter:
        exporter = EXPORTERS[case.exporter]
        opset = exporter.nearest_opset(case.opset)
        conversion = [_conversion(case.opset)] if opset != case.opset else []
        optimizer = [_optimization(exporter)] if exporter.optimizer else []
        # An exporter that converts does so before it optimizes. For another, the conversion comes afterwards.
        implied = conversion + optimizer if case.opset in exporter.converts_to else optimizer + conversion
        steps = implied + steps
    if optimizing_backend:
        steps.append(BackendOptimizer.step(optimizing_backend))
    return replace(case, opset=opset, steps=tuple(steps), is_spelled_out=True)


def export_call(case: Case) -> ExportCall:
    return _split(case)[0]


def rewriting_steps(case: Case) -> tuple[Step, ...]:
    """Those that are left for us to apply, between the export and the run."""
    steps = _split(case)[1] if case.exporter else case.steps
    return tuple(step for step in steps if step.stage != Stage.RUN)


def ways_to_run(case: Case, backend: Backend) -> list[Step | None]:
    """Each is the backend's optimizer, or None for a run without it."""
    if case.is_spelled_out:
        return [step for step in case.steps if step.stage == Stage.RUN and step.option == backend.name] or [None]
    return [None, BackendOptimizer.step(backend.name)] if backend.has_optimizer else [None]


def _split(case: Case) -> tuple[ExportCall, list[Step]]:
    """The exporter takes its own steps as long as they are unchanged, so that a plain case is one plain call."""
    case = spell_out(case)
    exporter, opset, rest = EXPORTERS[case.exporter], case.opset, list(case.steps)
    if rest and rest[0] in map(_conversion, exporter.converts_to):
        opset = int(rest.pop(0).option)
    if rest and rest[0] == _optimization(exporter):
        return ExportCall(case.exporter, opset, optimize=True), rest[1:]
    return ExportCall(case.exporter, opset, optimize=False), rest


def _conversion(opset: int) -> Step:
    return Step(VersionConverter.name, str(opset), stage=Stage.EXPORT)


def _optimization(exporter: Exporter) -> Step:
    return Step(exporter.optimizer, stage=Stage.EXPORT)
