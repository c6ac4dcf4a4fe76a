"""Withholds the values that OpenVINO's documented precisions can explain.

Its CPU device computes in float32 and int32. It has 8-bit integers for quantized data only, and saturates them.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from generators.program.values import is_float
from oracles.backends.base import Failed, Refused, Result
from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.reference import Reference
from oracles.backends.running import node_values
from oracles.checks.tolerance import ulps
from oracles.onnx_graphs import graphs
from oracles.onnx_graphs.cutting import single_nodes
from oracles.results.failures import Depth
from oracles.results.outputs import Feeds, Output

FLOAT64 = "OpenVINO computes float64 in float32"
INT64 = "OpenVINO computes in int32, which cannot hold these values"
OVERFLOW = "these integers overflow, and OpenVINO may saturate where others wrap"
QUOTIENT = "a quotient lies on an integer, so its last bit decides which way it is rounded"
UNKNOWN = "the model's integers cannot be computed, to see whether OpenVINO's precision holds them"

_NARROW = ("int8", "uint8", "int16", "uint16", "int32")
_INT32 = np.iinfo(np.int32)


def what_holds(model: onnx.ModelProto, feeds: Feeds, arrays: Sequence[np.ndarray]) -> Result:
    inferred = graphs.infer_afresh(model)
    reason = FLOAT64 if "float64" in _dtypes(inferred) else changes_integers(model, feeds)
    reason = reason or (QUOTIENT if _rounds_a_whole_quotient(model, feeds) else "")
    if not reason:
        return Result([Output.of(array) for array in arrays], Depth.CPU)
    # A shape that does not follow from the inputs' shapes may follow from the narrowed values.
    fixed = [None not in (graphs.shape_of(value) or [None]) for value in inferred.graph.output]
    outputs = [Output(x.dtype.name, x.shape if known else None) for x, known in zip(arrays, fixed, strict=False)]
    return Result(outputs, Depth.CPU, reason)


def changes_integers(model: onnx.ModelProto, feeds: Feeds) -> str:
    """Why some integer in the model may differ in OpenVINO, or "" if none may."""
    dtypes = _dtypes(graphs.infer_afresh(model))
    if not dtypes & {"int64", "uint64", "uint32", *_NARROW}:
        return ""
    values = _values(model, feeds)
    if not _complete(model, values):
        return UNKNOWN
    if any(_exceeds_int32(array) for array in _computed_with(model, values)):
        return INT64
    if dtypes.intersection(_NARROW) and any(_wraps(*lone, values) for lone in single_nodes(model, values)):
        return OVERFLOW
    return ""


def _values(model: onnx.ModelProto, feeds: Feeds) -> dict[str, np.ndarray]:
    values = node_values(model, feeds, OnnxRuntime())
    return values if _complete(model, values) else node_values(model, feeds, Reference())


def _rounds_a_whole_quotient(model: onnx.ModelProto, feeds: Feeds) -> bool:
    """ONNX does not promise an exact division, and PyTorch's one op hides this step from the reruns."""
    quotients = {node.output[0] for node in model.graph.node if node.op_type == "Div"}
    steps = [node for node in model.graph.node if node.op_type in ("Floor", "Ceil", "Cast")]
    steps = [node for node in steps if node.input[0] in quotients]
    values = _values(model, feeds) if steps else {}
    for node in steps:
        quotient, result = values.get(node.input[0]), values.get(node.output[0])
        if quotient is None or result is None:
            return True
        if is_float(quotient) and not (node.op_type == "Cast" and is_float(result)):
            wide = quotient.astype(np.float64)
            if np.any((wide != 0) & np.isclose(wide, wide.round(), rtol=ulps(quotient.dtype.name), atol=0)):
                return True
    return False


def _dtypes(inferred: onnx.ModelProto) -> set[str | None]:
    found: set[str | None] = set()
    for graph in graphs.all_graphs(inferred.graph):
        found.update(graphs.dtype_of(value) for value in (*graph.input, *graph.value_info, *graph.output))
        found.update(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name for tensor in graph.initializer)
    return found


def _complete(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> bool:
    return all(output.name in values for output in model.graph.output)


def _computed_with(model: onnx.ModelProto, values: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    names = [output.name for output in model.graph.output]
    for graph in graphs.all_graphs(model.graph):
        # Slice clamps its bounds, and the largest int64 is the usual way to say "to the end".
        names += [name for node in graph.node for name in (node.input[:1] if node.op_type == "Slice" else node.input)]
    return (values[name] for name in names if name in values)


def _exceeds_int32(array: np.ndarray) -> bool:
    return array.dtype.kind in "iu" and array.size > 0 and (array.min() < _INT32.min or array.max() > _INT32.max)


def _wraps(node: onnx.ModelProto, feeds: Feeds, values: Mapping[str, np.ndarray]) -> bool:
    """Whether a lone node gives other numbers when its narrow integers are int64."""
    graph = node.graph
    results = [values[output.name] for output in graph.output]
    if not any(result.dtype.name in _NARROW for result in results):
        return False
    wide = {name: _widen(array) for name, array in feeds.items()}
    for tensor in graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(_widen(numpy_helper.to_array(tensor)), tensor.name))
    if graph.node[0].op_type == "Cast":
        next(item for item in graph.node[0].attribute if item.name == "to").i = onnx.TensorProto.INT64
    try:
        outputs = Reference().run(node, wide).outputs
    except (Refused, Failed):
        return True
    return not all(np.array_equal(np.asarray(x.values), y) for x, y in zip(outputs, results, strict=False))


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64) if array.dtype.name in _NARROW else array
