"""Reads the inputs on which two models are to be compared from an .npz file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oracles.cases import BadInput
from oracles.comparing.interface import Interface, Port
from oracles.subjects.onnx_inputs.npz import read_arrays


def arrays_for(ports: Sequence[Port], interface: Interface, path: Path) -> list[np.ndarray]:
    """Under the names of either model, or by position. What the shipped file does not take may be left out."""
    given, arrays = read_arrays(path), []
    in_the_file = {position: name for name, position in interface.inputs.items()}
    unused = set(given) - {value.name for value in interface.model.graph.output}
    for position, port in enumerate(ports):
        names = [*filter(None, [in_the_file.get(position)]), *port.names, f"arr_{position}"]
        name = next((name for name in names if name in given), None)
        if name is None and position in in_the_file and not port.is_a_number:
            raise BadInput(f"{path.name} holds {list(given)}, and lacks the input {names[0]!r}")
        array, wanted = given[name] if name else port.example, port.example
        if port.is_a_number and array != wanted:
            raise BadInput(f"{path.name} cannot change {name!r}, which is a Python number among the model's inputs")
        if not port.is_a_number and array.dtype.name != wanted.dtype.name:
            raise BadInput(f"input {name!r} is {array.dtype.name} in {path.name}, but the model takes {wanted.dtype}")
        arrays.append(array.astype(wanted.dtype, order="C"))
        unused.discard(name)
    if unused:
        raise BadInput(f"{path.name} holds {sorted(unused)}, which the model does not take")
    return arrays
