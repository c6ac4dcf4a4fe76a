"""Which operands of ONNX's quantized ops, and of ONNX Runtime's, hold rounded values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from generators.program.values import is_float

_CODES = {
    "ConvInteger": (0, 1),
    "DequantizeLinear": (0,),
    "DynamicQuantizeLSTM": (1, 2),
    "DynamicQuantizeMatMul": (1,),
    "GatherBlockQuantized": (0,),
    "MatMulBnb4": (1,),
    "MatMulInteger": (0, 1),
    "MatMulIntegerToFloat": (0, 1),
    "MatMulNBits": (1,),
    "QAttention": (0, 1),
    "QEmbedLayerNormalization": (2, 3, 4, 5, 6),
}
_PACKED = ("GatherBlockQuantized", "MatMulBnb4", "MatMulNBits")
_QUANTIZE_INSIDE = ("DynamicQuantizeLSTM", "DynamicQuantizeMatMul")
_INT8_ACCURACY = 4


def reads_codes(node: onnx.NodeProto) -> bool:
    """Codes are the integers that stand for quantized values."""
    return node.op_type in _CODES or _is_linear(node)


def code_operands(node: onnx.NodeProto, inputs: Sequence[Any]) -> list[int]:
    integers = [i for i, one in enumerate(inputs) if isinstance(one, np.ndarray) and one.dtype.kind in "iu"]
    if not _is_linear(node):
        return [i for i in integers if i in _CODES.get(node.op_type, ())]
    scales = _scales(inputs)  # each stands after its codes, and before its zero point
    return [i for i in integers if i + 1 in scales and i - 1 not in scales]


def packed_bits(node: onnx.NodeProto) -> int:
    """Of one code, where several lie in a byte; else 0."""
    return _attribute(node, "bits", 4) % 8 if node.op_type in _PACKED else 0


def quantizes_inside(node: onnx.NodeProto) -> bool:
    """Whether it takes its first operand as floats, and rounds that to 8 bits by itself."""
    return node.op_type in _QUANTIZE_INSIDE or _attribute(node, "accuracy_level", 0) == _INT8_ACCURACY


def scale_of_the_result(node: onnx.NodeProto, inputs: Sequence[Any]) -> int | None:
    """Its position among the operands, if the node rounds its result to one fixed scale. The zero point follows."""
    if node.op_type == "QuantizeLinear":
        position = 1
    elif node.op_type == "QGemm":
        position = 7  # without it, the result is floats
    elif _is_linear(node):
        position = 0 if node.op_type == "QLinearConcat" else _scales(inputs)[-1]
    else:
        return None
    return position if position in _scales(inputs) and inputs[position].size == 1 else None


def zero_point(inputs: Sequence[Any], scale: int) -> int:
    """The one that goes with the scale at this position."""
    given = inputs[scale + 1] if scale + 1 < len(inputs) else None
    return 0 if given is None else int(given.item())


def as_floats(node: onnx.NodeProto, inputs: Sequence[Any], result: Any) -> np.ndarray | None:
    """What a node's result stands for, if that is floats and plain to see."""
    if not isinstance(result, np.ndarray):
        return None
    if (scale := scale_of_the_result(node, inputs)) is not None and result.dtype.kind in "iu":
        return np.asarray((result.astype(np.float32) - zero_point(inputs, scale)) * inputs[scale].item())
    return result if is_float(result) else None


def _is_linear(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith(("QLinear", "QGemm"))


def _scales(inputs: Sequence[Any]) -> list[int]:
    return [i for i, one in enumerate(inputs) if isinstance(one, np.ndarray) and is_float(one)]


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((int(one.i) for one in node.attribute if one.name == name), default)
