"""Where an optimizer, which may reorder arithmetic, is free to give another result."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np
import onnx

from generators.program.values import is_float
from oracles.onnx_graphs import graphs

REASON = "an optimizer may reorder arithmetic, and with values this large or infinite the order matters"

_ARITHMETIC = frozenset(
    """Add BatchNormalization Conv ConvTranspose Div Einsum Erf Exp Gemm MatMul Mul Pow Reciprocal ReduceMean ReduceSum
    Sigmoid Sqrt Sub Sum Tanh""".split()  # noqa: SIM905
)
_TAKE_A_MASK = frozenset(["Softmax", "LogSoftmax"])
_CARRY_A_MASK = frozenset(
    """Add Cast CastLike Clip Concat Div Expand Flatten Gather Identity Max Min Mul Pad Reshape Slice Split Squeeze Sub
    Sum Tile Transpose Trilu Unsqueeze Where""".split()  # noqa: SIM905
)
_PASS_NOTHING_ON = frozenset(["Shape", "Size", "Equal"])


def extreme_values(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By name, the elements that go into arithmetic or come out of it, and are not finite or close to that."""
    nodes, masks = model.graph.node, _softmax_masks(model.graph)
    names = {name for node in nodes if node.op_type in _ARITHMETIC for name in (*node.input, *node.output)}
    found = {}
    for name, array in values.items():
        if name in names and is_float(array):
            wide, limit = np.asarray(array, np.float64), _limit(array.dtype)
            # On its way into a softmax, one hugely negative number is as good as another.
            extreme = ~((wide if name in masks else np.abs(wide)) < limit)
            if extreme.any():
                found[name] = np.asarray(extreme)
    return found


def _limit(dtype: np.dtype) -> float:
    """A fusion may square a value, but does that in float32 at least. In float16, it may move a small factor."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return largest / 16 if dtype == np.float16 else largest**0.5


def _softmax_masks(graph: onnx.GraphProto) -> set[str]:
    """The values that lead nowhere but into a softmax, by ways on which a mask stays one."""
    masks: set[str] = set()
    others = {output.name for output in graph.output}
    for node in reversed(graph.node):
        carries = node.op_type in _CARRY_A_MASK and not others.intersection(node.output)
        if node.op_type in _TAKE_A_MASK or carries:
            masks.update(node.input)
        elif node.op_type not in _PASS_NOTHING_ON:
            others.update(graphs.names_read(node))
    return masks - others
