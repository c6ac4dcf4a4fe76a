"""A program as a subject. Programs are small and many, so their exports take shortcuts and are cached."""

from collections.abc import Hashable
from functools import cache, cached_property, partial

import numpy as np

from generators.catalogue import too_new_for
from generators.eager import execution
from generators.eager.call_traits import traits_by_op
from generators.program.program import Program
from generators.program.traits import TraitsByOp
from oracles.cache import Recent
from oracles.checks.compare import as_number
from oracles.exporters.base import Export, ExportCall, Inputs
from oracles.exporters.freezing import Freeze
from oracles.results.failures import Failure, Mismatch, Symptom
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.torch_model import LoadedTorchModel, TorchModel

ExportOrError = Export | StepFailed

# By `graph_key`: a shrinker tries many values on one graph.
_exports: Recent[ExportOrError] = Recent(96)
_known_to_be_valid: Recent[None] = Recent(128)  # by digest


def note_as_valid(program: Program) -> None:
    """On all of its inputs, as drawing it has shown. That need not be found out again."""
    _known_to_be_valid.keep(program.digest, None)


class LoadedProgram(LoadedTorchModel):
    is_drawn = True

    def __init__(self, program: Program, call: ExportCall, quick: bool, traced: bool = False) -> None:
        """Raises `Rejected` for a program without a defined result.

        `quick` allows shortcuts, and `traced` also lets the export skip its capture.
        """
        with during(Stage.EAGER):
            inputs = list(execution.input_sets(program))
            self._values_in = cache(partial(execution.trace, program))
            for run in range(1 if program.digest in _known_to_be_valid else len(inputs)):
                self._values_in(run)
            axes = {i: list(leaf.dynamic_axes) for i, leaf in enumerate(program.inputs) if leaf.dynamic_axes}
            names = {i: leaf.name for i, leaf in enumerate(program.inputs)}
            super().__init__(TorchModel(execution.build_module(program), inputs, axes, {}, leaf_names=names), call)
        self.program, self._call, self._quick = program, call, quick
        self._is_traced = traced and program.is_traceable and self.exporter.can_skip_its_capture

    def traits(self, run: int = 0) -> TraitsByOp:
        return traits_by_op(self.program, self._values_in(run))

    def operand_dtypes(self) -> tuple[str, ...]:
        return tuple(self._values_in(0)[(*call.reads(), *call.results)[0]].dtype for call in self.program.calls)

    @cached_property
    def graph_key(self) -> Hashable:
        """Equal for programs that differ only in the contents of their inputs."""
        # Some shapes hang on the data, and a trace keeps them.
        return (
            self._call,
            self._is_traced,
            self.program.form,
            tuple(value.shape for value in self._values_in(0).values()),
        )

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
        shapes = ((value.shape, self._values_in(run)[name].shape) for name, value in self._values_in(0).items())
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
            if not self._quick:
                return super()._export()
            with self.exporter.shortcuts():
                return self.exporter.export_traced(self.request) if self._is_traced else super()._export()
        except StepFailed as error:
            if self.program.has_bodies and type(error.__cause__).__name__ == "TorchExportError":
                # Our eager run has only stood in for PyTorch's, which may not take the program either.
                error.is_refusal = error.is_refusal or not execution.compiles_its_bodies(self.program)
            return error
