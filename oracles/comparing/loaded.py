"""A comparison once a worker has loaded it: the model is the shipped file, and the input sets are the original's."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from generators.eager.execution import Rejected
from generators.inputs.space import InputSpace
from oracles.cases import BadInput
from oracles.comparing.criteria import Criterion, FormOnly, GivenTolerance, by_precision
from oracles.comparing.given_inputs import arrays_for
from oracles.comparing.interface import Interface
from oracles.comparing.noise import low_precisions
from oracles.comparing.onnx_original import OnnxOriginal
from oracles.comparing.original import Original
from oracles.comparing.recorded_original import RecordedOriginal
from oracles.comparing.stepper import Stepper, in_order
from oracles.comparing.subject import Comparison, Recording
from oracles.comparing.torch_original import TorchOriginal
from oracles.comparing.trial import Trial
from oracles.onnx_graphs import graphs, reading
from oracles.results.failures import Failure
from oracles.subjects.base import InputSet, LoadedSubject
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.subjects.script import LoadedScript

_ONNX_RUNTIMES_DOMAIN = "com.microsoft"


class LoadedComparison(LoadedSubject):
    def __init__(self, comparison: Comparison, original: LoadedSubject | None) -> None:
        self.tolerance = comparison.tolerance
        self._model = model = read_shipped(comparison.path)
        self.original = _original(comparison, original, model)
        self.interface = Interface(model, self.original.input_ports, self.original.output_ports)
        if comparison.inputs and isinstance(self.original, TorchOriginal):
            self.original = _on_given_inputs(self.original, self.interface, Path(comparison.inputs))
        self.is_made_up = comparison.is_made_up  # said of the inputs
        self._is_searched = False
        self.precisions = low_precisions(model)
        # Its tools put ops of its own into the standard domain, too.
        self.is_held_to_the_spec = all(entry.domain != _ONNX_RUNTIMES_DOMAIN for entry in model.opset_import)
        self._extra = [output.name for output in model.graph.output if output.name not in self.interface.outputs]
        for position in reversed(range(len(model.graph.output))):
            if model.graph.output[position].name in self._extra:
                del model.graph.output[position]
        self._stepper = cache(partial(Stepper, model))

    @property
    def model(self) -> onnx.ModelProto:
        return self._model

    @property
    def torch_outputs(self) -> list[np.ndarray] | None:
        return self._as_the_file_gives(self.trials[0]) if isinstance(self.original, TorchOriginal) else None

    def misfit(self) -> Failure | None:
        found = ((run, self.interface.mismatch(one.inputs)) for run, one in enumerate(self.original.examples))
        return next((replace(failure, run=run) for run, failure in found if failure), None)

    @cached_property
    def trials(self) -> list[Trial]:
        names = [output.name for output in self.model.graph.output]
        positions = [self.interface.outputs[name] for name in names]
        return [
            Trial(
                self._stepper, self.precisions, self.interface.feeds(one.inputs), one, names, positions, self.is_made_up
            )
            for one in self.original.examples
        ]

    def input_sets(self, model: onnx.ModelProto) -> list[InputSet]:
        return [self.input_set(run, self.criterion(run)) for run in range(len(self.trials))]

    def input_set(self, run: int, criterion: Criterion) -> InputSet:
        trial = self.trials[run]
        expected = self._as_the_file_gives(trial)
        return InputSet(
            run,
            trial.feeds,
            expected,
            lambda: trial.spread,
            cache(trial.example.freeze),
            caveat=self._caveat(trial),
            label=f"input set {run}, " if run else "",
            differences=criterion.differences,
        )

    def criterion(self, run: int) -> Criterion:
        trial = self.trials[run]
        if trial.is_made_up and trial.heavy_clipping:
            return FormOnly(trial)
        return GivenTolerance(trial, self.tolerance, self._is_searched) if self.tolerance else by_precision(trial)

    def input_space(self) -> InputSpace | None:
        return None if self.misfit() else self.original.input_space(self.interface)

    def on(self, arrays: Sequence[np.ndarray]) -> "LoadedComparison":
        other = copy.copy(self)
        other.original, other.is_made_up, other._is_searched = self.original.on(arrays), True, True
        vars(other).pop("trials", None)
        return other

    def _as_the_file_gives(self, trial: Trial) -> list[np.ndarray]:
        pairs = zip(trial.expected, self.model.graph.output, strict=True)
        with np.errstate(over="ignore"):
            return [array.astype(graphs.dtype_of(output) or array.dtype, copy=False) for array, output in pairs]

    def _caveat(self, trial: Trial) -> str:
        if trial.is_made_up and (clipping := trial.heavy_clipping):
            return f"the file was not calibrated for the made-up inputs, so give --inputs; {clipping.description}"
        if self._extra:
            return f"the original has no counterpart of the output {', '.join(map(repr, self._extra))}"
        return ""


def read_shipped(path: str) -> onnx.ModelProto:
    model = reading.read_model(Path(path))
    for value in (*graphs.real_inputs(model), *model.graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None) or graphs.dtype_of(value) == "object":
            raise BadInput(f"{value.name!r} is not a tensor of numbers; other inputs and outputs cannot be compared")
    return in_order(model)


def _original(comparison: Comparison, loaded: LoadedSubject | None, shipped: onnx.ModelProto) -> Original:
    if isinstance(comparison.original, Recording):
        inputs = Path(comparison.inputs) if comparison.inputs else None
        return RecordedOriginal(Path(comparison.original.path), shipped, inputs)
    if isinstance(loaded, LoadedOnnxFile):
        return OnnxOriginal(loaded)
    assert isinstance(loaded, LoadedScript)
    return TorchOriginal(loaded)


def _on_given_inputs(original: TorchOriginal, interface: Interface, path: Path) -> TorchOriginal:
    try:
        return original.on_ports(arrays_for(original.input_ports, interface, path))
    except Rejected as reason:
        raise BadInput(f"eager PyTorch does not take the inputs in {path.name}: {reason}") from reason
