"""Another ONNX file, as ONNX Runtime runs it with its optimizer off."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from generators.eager.execution import Rejected
from generators.inputs.space import InputSpace
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.cases import BadInput
from oracles.comparing.interface import Interface, Port
from oracles.comparing.noise import Noise, low_precisions
from oracles.comparing.original import Example, InnerValue, Original
from oracles.comparing.stepper import Stepper, in_order
from oracles.onnx_graphs import graphs
from oracles.results.outputs import Feeds
from oracles.subjects import onnx_rounding
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.subjects.opinions import outputs_of


class OnnxOriginal(Original):
    def __init__(self, file: LoadedOnnxFile) -> None:
        self._file, self.model = file, in_order(file.model)
        self.precisions = low_precisions(self.model)
        self._stepper = cache(partial(Stepper, self.model))
        self._names = [value.name for value in graphs.real_inputs(self.model)]
        feeds = file.feeds
        arrays = [feeds[name] for name in self._names]
        try:
            self.examples = [self._example(arrays)]
        except Rejected as reason:
            raise BadInput(f"the original does not run on these inputs: {reason}") from reason

    @property
    def input_ports(self) -> list[Port]:
        return [Port((name,), array) for name, array in self.feeds(0).items()]

    @property
    def output_ports(self) -> list[Port]:
        outputs = zip(self.model.graph.output, self.examples[0].outputs, strict=True)
        return [Port((value.name,), array) for value, array in outputs]

    def input_space(self, interface: Interface) -> InputSpace | None:
        """To fix an axis of a file is a step towards shipping it, and no fault."""
        if (space := self._file.input_space()) is None:
            return None
        axes = (space.inputs[port].axes[axis] for port, some in interface.fixed_axes().items() for axis in some)
        fixed = {name for axis in axes for name, _ in axis.terms}
        dims = (replace(dim, least=dim.example, most=dim.example) if dim.name in fixed else dim for dim in space.dims)
        notes = (f"the file has fixed {name}, which the original leaves open" for name in sorted(fixed))
        return replace(space, dims=tuple(dims), notes=(*space.notes, *notes))

    def on(self, arrays: Sequence[np.ndarray]) -> "OnnxOriginal":
        self._file.on(arrays)  # which objects to those that do not fit
        other = copy.copy(self)
        other.examples = [self._example(arrays)]
        return other

    def feeds(self, run: int) -> Feeds:
        return dict(zip(self._names, self.examples[run].inputs, strict=True))

    def inner_values(self, run: int) -> Sequence[InnerValue]:
        with suppress(Failed):
            steps = self._stepper().steps(self.feeds(run))
            return [InnerValue(step.floats, step.name) for step in steps if step.floats is not None]
        return ()

    def weights(self) -> Mapping[str, np.ndarray]:
        return self._stepper().literals()

    def _example(self, arrays: Sequence[np.ndarray]) -> Example:
        feeds = dict(zip(self._names, arrays, strict=True))
        try:
            try:
                outputs = outputs_of(FAST_WITNESS, self.model, feeds)
            except Refused:
                outputs = outputs_of(REFERENCE, self.model, feeds)
        except (Refused, Failed) as error:
            raise Rejected(str(error)) from error
        if self.precisions:
            return Example(arrays, outputs, noise=cache(lambda: Noise(self._stepper(), feeds)))
        return Example(arrays, outputs, cache(partial(onnx_rounding.spread, self.model, feeds, outputs)))
