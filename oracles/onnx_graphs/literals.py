"""Arrays and ONNX models as Python source."""

import base64
import textwrap
import zlib

import numpy as np
import onnx
import onnx.parser
import onnx.printer
from onnx import numpy_helper

from generators.program.render import render_values
from oracles.onnx_graphs import graphs

_READABLE_ELEMENTS = 1024
_READABLE_BYTES = 16 << 10


def array_source(array: np.ndarray) -> str:
    dtype = repr(array.dtype.name)
    if array.size == 0:
        return f"np.zeros({array.shape}, {dtype})"
    if array.size > _READABLE_ELEMENTS or array.dtype.kind == "c":
        return f"np.frombuffer({_bytes_source(array.tobytes())}, {dtype}).reshape({array.shape}).copy()"
    return f"np.array({render_values(array)}, {dtype})"


def model_source(model: onnx.ModelProto) -> str:
    """As text where that gives back the same model."""
    model = graphs.without_notes(model)
    text = onnx.printer.to_text(model) if model.ByteSize() < _READABLE_BYTES else ""
    if text and text.isascii() and "\\" not in text and "'''" not in text and _survives(model, text):
        return f"onnx.parser.parse_model('''\n{text.strip()}\n''')"
    return f"onnx.load_from_string({_bytes_source(model.SerializeToString())})"


def model_text(model: onnx.ModelProto) -> str:
    if model.ByteSize() < _READABLE_BYTES * 4:
        return onnx.printer.to_text(graphs.without_notes(model)).strip()
    return "\n".join(onnx.printer.to_text(node).strip() for node in graphs.without_notes(model).graph.node[:200])


def model_bytes(model: onnx.ModelProto) -> bytes:
    return graphs.without_notes(model).SerializeToString()


def _bytes_source(data: bytes) -> str:
    lines = textwrap.wrap(base64.b64encode(zlib.compress(data)).decode(), 100) if len(data) < 1 << 16 else None
    text = "\n".join(lines) if lines else base64.encodebytes(zlib.compress(data, 1)).decode()
    return f"zlib.decompress(base64.b64decode('''\n{text}'''))"


def _survives(model: onnx.ModelProto, text: str) -> bool:
    try:
        parsed = onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, ValueError, RuntimeError, IndexError):
        return False
    return onnx.printer.to_text(parsed) == text and _numbers(parsed) == _numbers(model)


def _numbers(model: onnx.ModelProto) -> list[object]:
    """What the printer may have rounded."""
    found: list[object] = []
    for graph in graphs.all_graphs(model.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        tensors = [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]
        found += [numpy_helper.to_array(tensor).tobytes() for tensor in tensors]
        found += [repr([attribute.f, *attribute.floats]) for attribute in attributes]
    return found
