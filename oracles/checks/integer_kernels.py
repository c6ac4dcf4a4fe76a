"""What an optimizer may change when it fuses a node between quantizers into a kernel that works on the integers."""

from collections.abc import Mapping

import numpy as np
import onnx

ROUNDS = "an optimizer may fuse a quantized op into an integer kernel, which rounds its bias or works from a table"
SATURATES = (
    "an optimizer may fuse a quantized product into an integer kernel, whose sums saturate on a CPU without VNNI"
)

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_PASS_ON = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Identity")
_TABLE_ERROR = 1.25 / 256
_INT16 = 2**15 - 1

Values = Mapping[str, np.ndarray]


def rounding_errors(model: onnx.ModelProto, values: Values) -> dict[str, np.ndarray]:
    """By the name of a node's result: how far such a kernel may be off before it rounds to the next grid."""
    errors = {}
    for node, sources in _on_dequantized_operands(model, values):
        if node.op_type == "Softmax":
            errors[node.output[0]] = np.asarray(_TABLE_ERROR)
        elif node.op_type in _PRODUCTS and len(sources) == 2 and _has_a_bias(node, model):
            errors[node.output[0]] = np.asarray(np.prod([values[one.input[1]].max() for one in sources]) / 2)
    return errors


def saturating_products(model: onnx.ModelProto, values: Values) -> dict[str, np.ndarray]:
    """The results of the products in which two terms, of an unsigned and a signed byte each, can pass 16 bits."""
    found = {}
    for node, sources in _on_dequantized_operands(model, values):
        if node.op_type in _PRODUCTS and len(sources) == 2:
            data, weights = (values[source.input[0]] for source in sources)
            highest = int(data.max()) + (128 if data.dtype == np.int8 else 0)  # it is shifted to unsigned
            if weights.dtype == np.int8 and 2 * highest * int(np.abs(weights.astype(int)).max()) > _INT16:
                found[node.output[0]] = np.ones(values[node.output[0]].shape, bool)
    return found


def _on_dequantized_operands(
    model: onnx.ModelProto, values: Values
) -> list[tuple[onnx.NodeProto, list[onnx.NodeProto]]]:
    """Nodes with the `DequantizeLinear` behind each of their first two operands that has one."""
    sources: dict[str, onnx.NodeProto] = {}
    found = []
    for node in model.graph.node:
        if not all(name in values and values[name].size for name in (*node.input[:2], *node.output[:1])):
            continue
        if node.op_type == "DequantizeLinear":
            sources[node.output[0]] = node
        elif behind := [sources[name] for name in node.input[:2] if name in sources]:
            found.append((node, behind))
            if node.op_type in _PASS_ON:
                sources[node.output[0]] = behind[0]
    return found


def _has_a_bias(product: onnx.NodeProto, model: onnx.ModelProto) -> bool:
    """A `MatMul` gets one by a fusion with the `Add` that follows it."""
    readers = {node.op_type for node in model.graph.node if product.output[0] in node.input}
    return any(product.input[2:]) or "Add" in readers
