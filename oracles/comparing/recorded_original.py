"""Inputs and outputs from an .npz file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from generators.program.values import is_float
from oracles.cases import BadInput
from oracles.comparing.interface import HALF_FLOATS, Port
from oracles.comparing.original import Example, InnerValue, Original
from oracles.onnx_graphs import graphs
from oracles.subjects.onnx_inputs.npz import read_arrays, read_inputs


class RecordedOriginal(Original):
    def __init__(self, path: Path, shipped: onnx.ModelProto, inputs: Path | None) -> None:
        """The inputs may lie in a file of their own."""
        arrays, taken = read_arrays(path), [value.name for value in graphs.real_inputs(shipped)]
        if inputs:
            if any(name in arrays for name in taken):
                raise BadInput(f"{path.name} holds inputs of its own, and outputs for those alone: leave out --inputs")
            arrays = dict(zip(taken, read_inputs(inputs, shipped), strict=True)) | arrays
        if list(arrays) == [f"arr_{i}" for i in range(len(arrays))]:  # np.savez without names
            names = [*taken, *(value.name for value in shipped.graph.output)]
            arrays = dict(zip(names, arrays.values(), strict=True)) if len(names) == len(arrays) else arrays
        if lacking := [name for name in taken if name not in arrays]:
            raise BadInput(f"{path.name} holds {list(arrays)}, and lacks the file's input {lacking[0]!r}")
        given = {value.name: graphs.dtype_of(value) for value in shipped.graph.output}
        outputs = {name: array for name, array in arrays.items() if name not in taken or name in given}
        if not outputs:
            raise BadInput(f"{path.name} holds only inputs: add the expected outputs, as {list(given)}")
        # NumPy computes in float64 unless told not to, which says nothing about the model.
        narrows = "float64" not in given.values()
        results = [one.astype(np.float32) if narrows and one.dtype == np.float64 else one for one in outputs.values()]
        self._inputs = [Port((value.name,), _as_taken(arrays, value, path)) for value in graphs.real_inputs(shipped)]
        self._outputs = [Port((name,), array) for name, array in zip(outputs, results, strict=True)]
        self.examples = [Example([port.example for port in self._inputs], results)]

    @property
    def input_ports(self) -> list[Port]:
        return self._inputs

    @property
    def output_ports(self) -> list[Port]:
        return self._outputs

    def inner_values(self, run: int) -> Sequence[InnerValue]:
        return ()

    def weights(self) -> Mapping[str, np.ndarray]:
        return {}


def _as_taken(arrays: Mapping[str, np.ndarray], value: onnx.ValueInfoProto, path: Path) -> np.ndarray:
    array, dtype = arrays[value.name], graphs.dtype_of(value)
    if array.dtype.name != dtype and not (dtype in HALF_FLOATS and is_float(array)):
        raise BadInput(f"input {value.name!r} is {array.dtype.name} in {path.name}, but the model takes {dtype}")
    return array
