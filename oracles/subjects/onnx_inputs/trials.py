"""Tries inputs on an ONNX model, to tell whether they fit it before any backend is judged on them."""

import math
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from generators.program.dtypes import DTYPES
from generators.program.values import is_float
from oracles.backends.base import Backend, Failed, Refused
from oracles.backends.registry import FAST_WITNESS, REFERENCE
from oracles.backends.running import for_backend
from oracles.cache import Recent
from oracles.onnx_graphs import graphs, weights
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during

_WINDOWS = frozenset(["AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv"])
_FAILING_NODE = re.compile(r"while running \S+ node\. Name:'(?:trial_(\d+)')?")

Shapes = Mapping[str, tuple[int, ...]]


class Trouble(IntEnum):
    """The gravest first. With the later ones the model runs, but little is left to compare."""

    DOES_NOT_FIT = auto()
    EMPTY = auto()
    NOT_FINITE = auto()


class Misfit(NamedTuple):
    trouble: Trouble
    node: int | None  # its position, if that is known
    reason: str


class NoWitness(Exception):
    """Neither witness takes the model, whatever its inputs."""


class Trials:
    """ONNX Runtime runs them with its optimizer off. If it cannot load the model, `onnx.reference` does."""

    def __init__(self, model: onnx.ModelProto, witnesses: Sequence[Backend] = (FAST_WITNESS, REFERENCE)) -> None:
        self._witnesses = list(witnesses)
        self._model = onnx.ModelProto()
        self._model.CopyFrom(onnx.inliner.inline_local_functions(model) if model.functions else model)
        self.nodes = self._model.graph.node
        for position, node in enumerate(self.nodes):
            node.name = f"trial_{position}"
        self._makers = {name: position for position, node in enumerate(self.nodes) for name in node.output if name}
        self._weights = {tensor.name: tensor for tensor in self._model.graph.initializer}
        with during(Stage.CHECK):
            self.inferred = graphs.infer_afresh(self._model)
        typed = (*self.inferred.graph.value_info, *self.inferred.graph.output)
        self._odd = {one.name for one in typed if one.type.WhichOneof("value") and graphs.dtype_of(one) not in DTYPES}
        self._watched = [name for name in self._makers if name not in self._odd]
        self._showing_shapes = self._with_shapes()
        self._starts: Recent[onnx.ModelProto] = Recent()

    @property
    def witness(self) -> Backend | None:
        """The one that runs the model, as far as is known yet."""
        return next(iter(self._witnesses), None)

    def misfits(self, feeds: Feeds) -> list[Misfit]:
        """The gravest and earliest first; none if the inputs suit the model. Raises `NoWitness`."""
        try:
            arrays = self._run(self._showing_shapes, feeds)
        except (Refused, Failed) as error:
            named = _FAILING_NODE.search(str(error.__cause__))
            return [Misfit(Trouble.DOES_NOT_FIT, int(named[1]) if named and named[1] else None, str(error))]
        count = len(self._model.graph.output)
        shapes = {name: tuple(tensor.dims) for name, tensor in self._weights.items()}
        shapes |= {name: array.shape for name, array in feeds.items()}
        shapes |= {name: tuple(array.tolist()) for name, array in zip(self._watched, arrays[count:], strict=True)}
        found = [one for position, node in enumerate(self.nodes) if (one := _misfit_at(position, node, shapes))]
        for output, array in zip(self._model.graph.output, arrays, strict=False):
            if is_float(array) and not np.isfinite(array).all():
                found.append(Misfit(Trouble.NOT_FINITE, self._makers.get(output.name), f"{output.name} is not finite"))
        return sorted(found, key=lambda misfit: misfit.trouble)

    def operands(self, position: int, feeds: Feeds) -> list[np.ndarray] | None:
        """What reaches a node. None if the model does not get that far."""
        names = [name for name in self.nodes[position].input if name and name not in self._odd]
        made = list(dict.fromkeys(name for name in names if name in self._makers))
        values = {name: weights.to_array(self._weights[name]) for name in names if name in self._weights} | dict(feeds)
        if made:
            start = self._starts.fetch(position, lambda: self._start(position, made))
            try:
                values.update(zip(made, self._run(start, feeds), strict=True))
            except (Refused, Failed):
                return None
        return [values[name] for name in names if name in values]

    def leading_to(self, position: int) -> set[int]:
        """The node, and all on which it depends."""
        found, waiting = {position}, [position]
        while waiting:
            read = graphs.names_read(self.nodes[waiting.pop()])
            new = {self._makers[name] for name in read if name in self._makers} - found
            found |= new
            waiting += new
        return found

    def _run(self, model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
        while witness := self.witness:
            try:
                # Under a name of its own, so that a crash on inputs that may not fit is no bug of the witness.
                with during(Stage.RUN, f"a trial run in {witness.name}"):
                    return [np.asarray(one.values) for one in witness.run(for_backend(witness, model), feeds).outputs]
            except (Refused, Failed) as error:
                got_to_run = _FAILING_NODE.search(str(error.__cause__)) or (
                    witness is REFERENCE and isinstance(error, Failed)
                )
                if got_to_run or model is not self._showing_shapes:
                    raise
                del self._witnesses[0]
        raise NoWitness

    def _with_shapes(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        if not graphs.opset_of(model):
            model.opset_import.append(helper.make_opsetid("", 13))
        for number, name in enumerate(self._watched):
            model.graph.node.append(helper.make_node("Shape", [name], [f"trial_shape_{number}"]))
            model.graph.output.add(name=f"trial_shape_{number}")
        return model

    def _start(self, position: int, outputs: Sequence[str]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for field in ("node", "output", "value_info"):
            model.graph.ClearField(field)
        model.graph.node.extend(self.nodes[one] for one in sorted(self.leading_to(position) - {position}))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model


def _misfit_at(position: int, node: onnx.NodeProto, shapes: Shapes) -> Misfit | None:
    if node.op_type in _WINDOWS and not node.domain and _is_too_small(node, shapes):
        reason = f"{node.op_type} gets {list(shapes[node.input[0]])}, which is smaller than its window"
        return Misfit(Trouble.DOES_NOT_FIT, position, reason)
    given = [shapes[name] for name in node.input if name in shapes]
    made = [shapes[name] for name in node.output if name in shapes]
    # An empty vector is mostly a part of a shape.
    if given and all(map(math.prod, given)) and any(len(shape) > 1 and 0 in shape for shape in made):
        return Misfit(Trouble.EMPTY, position, f"{node.op_type} gives an empty tensor")
    return None


def _is_too_small(node: onnx.NodeProto, shapes: Shapes) -> bool:
    """By the spec's formula it then has no output. Runtimes make up a size, and each another."""
    attributes = graphs.attributes_of(node)
    weight = node.input[3 if node.op_type == "QLinearConv" else 1] if "Conv" in node.op_type else ""
    kernel = attributes.get("kernel_shape") or shapes.get(weight, ())[2:]
    if node.input[0] not in shapes or not kernel or attributes.get("auto_pad", b"").startswith(b"SAME"):
        return False
    padding = np.reshape(attributes.get("pads", [0] * 2 * len(kernel)), (2, -1)).sum(0)
    span = np.array(attributes.get("dilations", 1)) * (np.array(kernel) - 1) + 1
    slack = np.array(attributes.get("strides", 1)) - 1 if attributes.get("ceil_mode") else 0
    return bool((np.array(shapes[node.input[0]][2:]) + padding + slack < span).any())
