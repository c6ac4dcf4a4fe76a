"""Pairs the inputs and outputs of a shipped file with the original's: by name where the names say so, else by order."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from generators.program.dtypes import FLOATS
from oracles.cases import BadInput
from oracles.checks.compare import fits
from oracles.onnx_graphs import graphs
from oracles.results.failures import Failure, Flaw, Symptom, Verdict
from oracles.stages import Stage

HALF_FLOATS = ("float16", "bfloat16")
_MOST_CHOICES = 10_000


@dataclass(frozen=True)
class Port:
    """An input or an output of the original."""

    names: tuple[str, ...]  # all that it goes by, the best first; there may be none
    example: np.ndarray
    is_a_number: bool = False  # a Python number, which has no dtype of its own, and which an export may freeze

    def label(self, position: int) -> str:
        return repr(self.names[0]) if self.names else str(position)


class Interface:
    """`inputs` and `outputs` give, by the name of each of the file's, the position of its partner."""

    def __init__(self, model: onnx.ModelProto, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.model = model
        self._taken, self._given = graphs.real_inputs(model), list(model.graph.output)
        self._input_ports, self._output_ports = inputs, outputs
        self.inputs = pair(self._taken, inputs)
        self.outputs = pair(self._given, outputs, may_skip=False)

    def feeds(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        feeds = {}
        for value in self._taken:
            position, dtype = self.inputs[value.name], graphs.dtype_of(value)
            with np.errstate(over="ignore"):
                feeds[value.name] = np.array(arrays[position], dtype, order="C")
        return feeds

    def free_axes(self) -> dict[int, dict[int, str]]:
        """By the position of a partner, the axes that the file leaves open, with any names that they have."""
        return {
            self.inputs[value.name]: {
                axis: dim.dim_param if dim.dim_param.isidentifier() else ""
                for axis, dim in enumerate(value.type.tensor_type.shape.dim)
                if (graphs.shape_of(value) or ())[axis] is None
            }
            for value in self._taken
        }

    def fixed_axes(self) -> dict[int, dict[int, int]]:
        """Likewise the others, with their sizes."""
        return {
            self.inputs[value.name]: {
                axis: size for axis, size in enumerate(graphs.shape_of(value) or ()) if size is not None
            }
            for value in self._taken
            if value.name in self.inputs
        }

    def mismatch(self, arrays: Sequence[np.ndarray]) -> Failure | None:
        """Why the file cannot stand in for the original on these inputs, whatever it computes."""
        found = [*self._input_mismatches(arrays), *self._output_mismatches()]
        if not found:
            return None
        message = "; ".join(text for _, text in found[:4]) + (f"; and {len(found) - 4} more" if found[4:] else "")
        return Failure(Verdict.BUG, found[0][0], Flaw.INTERFACE, message, Stage.CHECK)

    def _input_mismatches(self, arrays: Sequence[np.ndarray]) -> Iterator[tuple[Symptom, str]]:
        if unfed := [value.name for value in self._taken if value.name not in self.inputs]:
            theirs = _listed([port.label(i) for i, port in enumerate(self._input_ports)])
            yield Symptom.SHAPE, f"the file needs the input {_quoted(unfed)}, but the original takes {theirs}"
            return
        for value in self._taken:
            position = self.inputs[value.name]
            port, array = self._input_ports[position], arrays[position]
            ours, theirs = f"the file's input {value.name!r}", f"the original's input {port.label(position)}"
            if not port.is_a_number and not _is_same_dtype(graphs.dtype_of(value), array.dtype.name):
                yield Symptom.DTYPE, f"{ours} is {graphs.dtype_of(value)}, but {theirs} is {array.dtype.name}"
            elif not fits(graphs.shape_of(value), array.shape):
                yield Symptom.SHAPE, f"{ours} takes only {_declared(value)}, but {theirs} is {list(array.shape)}"

    def _output_mismatches(self) -> Iterator[tuple[Symptom, str]]:
        ports, paired = self._output_ports, set(self.outputs.values())
        missing = [port.label(i) for i, port in enumerate(ports) if i not in paired]
        extra = [value.name for value in self._given if value.name not in self.outputs]
        if missing and extra:
            gives = f"the file gives {len(self._given)} outputs ({_quoted([value.name for value in self._given])})"
            theirs = _listed([port.label(i) for i, port in enumerate(ports)])
            yield Symptom.SHAPE, f"{gives}, but the original gives {len(ports)} ({theirs})"
        elif missing:
            yield Symptom.SHAPE, f"the file lacks the original's output {_listed(missing)}"
        for value in (value for value in self._given if value.name in self.outputs):
            position, dtype = self.outputs[value.name], graphs.dtype_of(value)
            expected = ports[position].example.dtype.name
            if not ports[position].is_a_number and not _is_same_dtype(dtype, expected):
                theirs = f"the original's output {ports[position].label(position)}"
                yield Symptom.DTYPE, f"the file's output {value.name!r} is {dtype}, but {theirs} is {expected}"


def pair(values: Sequence[onnx.ValueInfoProto], ports: Sequence[Port], may_skip: bool = True) -> dict[str, int]:
    """`may_skip` lets the order pass over some of the ports, since exporters drop the inputs that are not used."""
    paired = _by_name(values, ports)
    rest = [value for value in values if value.name not in paired]
    free = [position for position in range(len(ports)) if position not in paired.values()]
    tensors = [position for position in free if not ports[position].is_a_number]
    if len(rest) == len(free):
        order: Sequence[int] = free
    elif may_skip and 0 < len(rest) < len(free):
        order = tensors if len(rest) == len(tensors) else _fitting_order(rest, {i: ports[i] for i in free})
    else:
        order = ()
    return paired | {value.name: position for value, position in zip(rest, order, strict=False)}


def _by_name(values: Sequence[onnx.ValueInfoProto], ports: Sequence[Port]) -> dict[str, int]:
    positions = {name: position for position, port in enumerate(ports) for name in port.names}
    paired: dict[str, int] = {}
    # Exporters add a suffix to a name that is taken.
    for spell in (str, lambda name: re.sub(r"(\.\d+|_orig)$", "", name)):
        for value in values:
            position = positions.get(spell(value.name))
            if position is not None and value.name not in paired and position not in paired.values():
                paired[value.name] = position
    if len(paired) in (len(values), len(ports)):
        return paired
    # Where the others differ, that two files each have an "add_1" is chance.
    return {name: position for name, position in paired.items() if not re.fullmatch(r"(.*::)?[a-zA-Z_]*\d+", name)}


def _fitting_order(values: Sequence[onnx.ValueInfoProto], ports: Mapping[int, Port]) -> Sequence[int]:
    choices = list(itertools.islice(itertools.combinations(ports, len(values)), _MOST_CHOICES))
    fitting = [choice for choice in choices if all(map(_takes, values, map(ports.__getitem__, choice)))]
    # An exporter that makes up names numbers them, as in "onnx::Add_2".
    numbered = tuple(int(found[0]) for value in values if (found := re.search(r"\d+$", value.name)))
    if numbered in fitting:
        return numbered
    if len(fitting) > 1:
        ours, theirs = _quoted([value.name for value in values]), _listed([p.label(i) for i, p in ports.items()])
        raise BadInput(f"cannot tell which of the inputs {theirs} the file's {ours} stand for: name them alike")
    return (fitting or choices)[0]


def _takes(value: onnx.ValueInfoProto, port: Port) -> bool:
    is_typed_so = port.is_a_number or _is_same_dtype(graphs.dtype_of(value), port.example.dtype.name)
    return is_typed_so and fits(graphs.shape_of(value), port.example.shape)


def _is_same_dtype(ours: str | None, theirs: str) -> bool:
    """A conversion to half precision changes the interface too, unless it is told to keep it."""
    is_converted = ours in FLOATS and theirs in FLOATS and (ours in HALF_FLOATS or theirs in HALF_FLOATS)
    return ours in (None, theirs) or is_converted


def _declared(value: onnx.ValueInfoProto) -> str:
    dims, sizes = value.type.tensor_type.shape.dim, graphs.shape_of(value) or ()
    axes = (dim.dim_param or "?" if size is None else str(size) for dim, size in zip(dims, sizes, strict=True))
    return f"[{', '.join(axes)}]"


def _quoted(names: Sequence[str]) -> str:
    return _listed(list(map(repr, names)))


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(labels[:8]) + (f" and {len(labels) - 8} more" if labels[8:] else "") or "none"
