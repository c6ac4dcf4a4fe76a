"""How far its own precision moves the outputs of a float16 or quantized file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx

from oracles.backends.base import Failed
from oracles.comparing import quantized_ops
from oracles.comparing.dither import TURNS, Dither
from oracles.comparing.overflow import HalfOverflows, MirroredClipping, Overflow
from oracles.comparing.stepper import Stepper
from oracles.onnx_graphs import graphs
from oracles.results.outputs import Feeds

QUANTIZED = "quantized"

Outputs = Sequence[np.ndarray]


def low_precisions(model: onnx.ModelProto) -> list[str]:
    """Those that it uses anywhere, of float16, bfloat16 and quantized."""
    every = list(graphs.all_graphs(model.graph))
    nodes = [node for holder in (*every, *model.functions) for node in holder.node]
    types = {tensor.data_type for graph in every for tensor in graph.initializer}
    types.update(value.type.tensor_type.elem_type for value in model.graph.input)
    types.update(one.i if one.name == "to" else one.t.data_type for node in nodes for one in node.attribute)
    found = {
        "float16": onnx.TensorProto.FLOAT16 in types,
        "bfloat16": onnx.TensorProto.BFLOAT16 in types,
        QUANTIZED: any(map(quantized_ops.reads_codes, nodes)),
    }
    return [name for name, is_used in found.items() if is_used]


@dataclass(frozen=True)
class Source:
    """The noise of one model, at one of its outputs."""

    noise: "Noise"
    output: int

    def move(self, run: Outputs) -> np.ndarray:
        plain, other = self.noise.plain[self.output], run[self.output]
        if other.shape != plain.shape:
            return np.zeros(plain.shape)
        with np.errstate(all="ignore"):
            return np.nan_to_num(other.astype(np.float64) - plain.astype(np.float64), nan=0, posinf=0, neginf=0)


class Noise:
    """On one set of inputs. Each run is made when it is first asked for. Raises `Failed` if the plain one fails."""

    def __init__(self, stepper: Stepper, feeds: Feeds) -> None:
        self._stepper, self._feeds, overflows = stepper, feeds, HalfOverflows()
        self.plain = stepper.outputs(feeds, overflows)
        self._overflows = overflows.found
        self._runs: dict[tuple[int, bool, int], Outputs] = {}

    def overflow_before(self, output: int) -> Overflow | None:
        """The first float16 overflow on which this output depends."""
        if not self._overflows:
            return None
        graph = self._stepper.model.graph
        needed = {graph.output[output].name}
        for node in reversed(graph.node):
            if needed.intersection(node.output) and node.op_type != "Shape":
                needed.update(graphs.names_read(node))
        return next((overflow for name, overflow in self._overflows if name in needed), None)

    def runs(self, turns: int = TURNS, by_value: bool = False, steps: int = 1) -> list[Outputs]:
        """With the rounded values dithered."""
        keys = [(turn, by_value, steps) for turn in range(turns)]
        for key in keys:
            if key not in self._runs:
                self._runs[key] = self.plain
                with suppress(Failed):  # an index may have left its range
                    dither = Dither(self._stepper.constants, self._feeds, *key)
                    self._runs[key] = self._stepper.outputs(self._feeds, dither)
        return [self._runs[key] for key in keys]

    @cached_property
    def clipping(self) -> tuple[MirroredClipping, Outputs]:
        """What its quantizers clip, and outputs that lie as far from the plain ones as that has moved those."""
        hook = MirroredClipping()
        graph = self._stepper.model.graph
        types = {node.op_type for one in graphs.all_graphs(graph) for node in one.node}
        if any(name.startswith("Q") for name in types):
            with suppress(Failed):
                return hook, self._stepper.outputs(self._feeds, hook)
        return hook, self.plain
