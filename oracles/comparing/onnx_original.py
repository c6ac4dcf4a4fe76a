"""Another ONNX file, as ONNX Runtime runs it with its optimizer off."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import onnx

from generators.eager.execution import Rejected
from oracles.backends.base import Failed, Refused
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.cases import BadInput
from oracles.comparing.interface import Port
from oracles.comparing.noise import Noise, low_precisions
from oracles.comparing.original import Example, InnerValue, Original
from oracles.comparing.stepper import Stepper, in_order
from oracles.onnx_graphs import graphs
from oracles.results.outputs import Feeds
from oracles.subjects import onnx_rounding
from oracles.subjects.opinions import outputs_of


class OnnxOriginal(Original):
    def __init__(self, model: onnx.ModelProto, feeds: Feeds, is_made_up: bool) -> None:
        self.model, self.is_made_up = in_order(model), is_made_up
        self.precisions = low_precisions(self.model)
        self._stepper = cache(partial(Stepper, self.model))
        self._names = [value.name for value in graphs.real_inputs(model)]
        arrays = [feeds[name] for name in self._names]
        try:
            self.examples = [self._example(arrays)]
        except Rejected as reason:
            raise BadInput(f"the original does not run on these inputs: {reason}") from reason
        self.input_ports = [Port((name,), feeds[name]) for name in self._names]
        outputs = zip(model.graph.output, self.examples[0].outputs, strict=True)
        self.output_ports = [Port((value.name,), array) for value, array in outputs]

    def on(self, arrays: Sequence[np.ndarray]) -> "OnnxOriginal":
        other = copy.copy(self)
        other.examples, other.is_made_up = [self._example(arrays)], True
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
