"""The values in a program of ONNX nodes, worked out call by call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from generators.eager.execution import MAX_ELEMENTS, Rejected
from generators.onnx_ops.schemas import FUNCTION, schema_of
from generators.onnx_ops.writing import feeds_of, write_model
from generators.program.dtypes import DTYPES
from generators.program.program import Call, Leaf, Program, Ref, Tensor, atoms
from generators.program.values import from_array


@dataclass(frozen=True)
class Tracer:
    opset: int
    # The outputs of a model whose outputs have no types. Raises `Rejected` if the model is invalid or nothing runs it.
    run: Callable[[onnx.ModelProto, dict[str, np.ndarray]], Sequence[np.ndarray]]

    def trace(self, program: Program) -> dict[str, Tensor]:
        """Every tensor by name. Raises `Rejected`."""
        tensors = {leaf.name: leaf.value for leaf in program.leaves}
        for position, call in enumerate(program.calls):
            tensors |= self.results_of(call, program.calls[:position], tensors) | _given_to_its_bodies(call, tensors)
        return tensors

    def results_of(self, call: Call, earlier: Sequence[Call], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """None for a sequence or an optional: what makes one is run along with each of its readers."""
        if (schema := schema_of(call.op, self.opset)) and not schema.gives_tensors:
            return {}
        calls, needed = [call], set(call.reads())
        for other in reversed(earlier):
            if any(name in needed and name not in tensors for name in other.results):
                calls.insert(0, other)
                needed.update(other.reads())
        leaves = tuple(Leaf(name, tensors[name]) for name in sorted(needed) if name in tensors)
        piece = Program(leaves, tuple(calls), call.results)
        model = write_model(piece, self.opset)
        arrays = self.run(model, feeds_of(piece, model))
        if any(array.dtype.name not in DTYPES or array.size > MAX_ELEMENTS for array in arrays):
            raise Rejected("the result is not a small tensor of a known dtype")
        return dict(zip(call.results, map(from_array, arrays), strict=True))


def _given_to_its_bodies(call: Call, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On the first trip, where that is plain from the operands, so that a shrinker can take a body out."""
    operands = [tensors.get(arg.name) for arg in call.args if isinstance(arg, Ref)]
    if call.op not in ("Loop", FUNCTION) or not call.bodies or None in operands:
        return {}
    counters = [from_array(np.array(0, np.int64)), from_array(np.array(True))] if call.op == "Loop" else []
    pairs = zip(atoms(call.bodies[0].parameters), [*counters, *filter(None, operands)], strict=False)
    return {call.given_to(0, 0, ref.name): tensor for ref, tensor in pairs}
