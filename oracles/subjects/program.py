"""A program as a subject. Programs are small and many, so their exports are batched and cached."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from functools import cached_property

import numpy as np

from generators.catalogue import catalogue, too_new_for
from generators.eager import execution
from generators.eager.call_traits import traits_by_op
from generators.program.program import Program
from generators.program.traits import TraitsByOp
from oracles.cache import Recent
from oracles.checks.compare import as_number
from oracles.exporters import batches
from oracles.exporters.base import Export, ExportCall, Inputs
from oracles.exporters.batches import ExportOrError
from oracles.exporters.freezing import Freeze
from oracles.results.failures import Failure, Mismatch, Symptom
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.torch_model import LoadedTorchModel, TorchModel

# By `graph_key`: a shrinker tries many values on one graph.
_exports: Recent[ExportOrError] = Recent(96)


class LoadedProgram(LoadedTorchModel):
    def __init__(self, program: Program, call: ExportCall, quick: bool) -> None:
        """Raises `Rejected` for a program without a defined result. `quick` allows shortcuts, for search only."""
        with during(Stage.EAGER):
            inputs = list(execution.input_sets(program))
            self._values = [execution.trace(program, run) for run in range(len(inputs))]
            axes = {i: list(leaf.dynamic_axes) for i, leaf in enumerate(program.inputs) if leaf.dynamic_axes}
            names = {i: leaf.name for i, leaf in enumerate(program.inputs)}
            super().__init__(TorchModel(execution.build_module(program), inputs, axes, {}, leaf_names=names), call)
        self.program, self._call, self._quick = program, call, quick

    def traits(self, run: int = 0) -> TraitsByOp:
        return traits_by_op(self.program, self._values[run])

    def operand_dtypes(self) -> tuple[str, ...]:
        return tuple(self._values[0][(*call.reads(), *call.results)[0]].dtype for call in self.program.calls)

    @cached_property
    def graph_key(self) -> Hashable:
        """Equal for programs that differ only in the contents of their inputs."""
        # Some shapes hang on the data, and a trace keeps them.
        return self._call, self.program.form, tuple(value.shape for value in self._values[0].values())

    @property
    def suits_a_batch(self) -> bool:
        """Control flow takes so long to capture that a batch saves little, and loses much when it must start again."""
        if self.program.has_bodies or too_new_for(self._call.opset, self.program):
            return False
        return all(catalogue()[op].suits_a_batch for op in self.program.ops)

    def stated_limit(self, failure: Failure) -> str:
        """Only for a program: a user who has overlooked the warning still ships a wrong model."""
        is_about_sizes = failure.difference in (Symptom.SHAPE, Symptom.RUNTIME_ERROR) and not failure.optimized
        return self.export.warning if is_about_sizes else ""

    def _misses_a_write(self, run: int, mismatch: Mismatch) -> bool:
        writes = any(call.mutates for call in self.program.calls)
        outputs = execution.outputs_without_views(self.program, run) if writes else None
        if outputs is None or outputs[mismatch.output].shape != self.expected[run][mismatch.output].shape:
            return False
        unshared = float(outputs[mismatch.output].flat[mismatch.element])
        is_other = str(outputs[mismatch.output].flat[mismatch.element]) != mismatch.expected
        return is_other and bool(np.isclose(unshared, as_number(mismatch.actual), rtol=1e-2, equal_nan=True))

    def _find_freeze(self, run: int, inputs: Inputs) -> Freeze | None:
        if self.export.admits(inputs, self.expected[run]):
            return None
        if self._crosses_two(run):
            return Freeze("no size is, or stops being, 0 or 1", is_excused=True)
        return self.export.freeze(inputs, self.expected[run])

    def _crosses_two(self, run: int) -> bool:
        """Sizes of 0 and 1 take their own ways through broadcasting and strides. Torch says that it fixes those."""
        shapes = ((value.shape, self._values[run][name].shape) for name, value in self._values[0].items())
        return any(one != other and min(one, other) < 2 for pair in shapes for one, other in zip(*pair, strict=False))

    def _export(self) -> Export:
        result = _exports.fetch(self.graph_key, self._try_export, afresh=not self._quick)
        if isinstance(result, StepFailed):
            raise result
        return result

    def _try_export(self) -> ExportOrError:
        try:
            if entry := too_new_for(self._call.opset, self.program):
                raise StepFailed from NotImplementedError(f"{entry.spellings[0]} needs opset {entry.first_opset}")
            with self.exporter.shortcuts() if self._quick else nullcontext():
                return super()._export()
        except StepFailed as error:
            if self.program.has_bodies and type(error.__cause__).__name__ == "TorchExportError":
                # Our eager run has only stood in for PyTorch's, which may not take the program either.
                error.is_refusal = error.is_refusal or not execution.compiles_its_bodies(self.program)
            return error


def export_together(programs: Sequence[LoadedProgram]) -> None:
    """Fills the cache, for programs that share an exporter and an opset."""
    wanted: dict[Hashable, LoadedProgram] = {}
    for loaded in programs:
        if loaded.suits_a_batch and loaded.graph_key not in _exports and loaded.request.opset in loaded.exporter.opsets:
            wanted.setdefault(loaded.graph_key, loaded)
    if not wanted:
        return
    keys = list(wanted)
    requests = {i: (loaded.request, len(loaded.program.outputs)) for i, loaded in enumerate(wanted.values())}
    with during(Stage.EXPORT):
        for i, result in batches.export_together(programs[0].exporter, requests):
            _exports.keep(keys[i], result)
