"""ONNX Runtime's two quantizers, with their defaults."""

from collections.abc import Sequence

import onnx

from oracles.cases import BadInput
from oracles.onnx_graphs.literals import array_source
from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool, arguments, op_type_of, op_type_passes

_PER_CHANNEL = "per-channel"
_SCRIPT = """\
import tempfile

from onnxruntime import quantization


def transform(model):
{preparation}    with tempfile.TemporaryDirectory() as folder:
        quantization.{function}({arguments})
        return onnx.load(folder + "/quantized.onnx")
"""
_READER = """\
    example = {{{}}}

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{{one.name: example[one.name] for one in model.graph.input if one.name in example}}])

        def get_next(self):
            return next(self.feeds, None)

"""
# It can be told to leave nodes alone only by their names, which they need not have.
_EXCLUDING = """\
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node_{{number}}"
    excluded = [node.name for node in model.graph.node if node.op_type == {!r}]
"""


class _Quantizer(Tool):
    package = made_for = "onnxruntime"
    contract = Contract.QUANTIZED
    keeps_to_the_spec = False
    options = ("", _PER_CHANNEL)

    def __init__(self, option: str) -> None:
        if option not in self.options:
            raise BadInput(f"the only option of {self.name} is {_PER_CHANNEL}")
        self._per_channel = bool(option)

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return op_type_passes(model)

    def _calling(self, function: str, skip: str, preparation: str = "", *more: str) -> str:
        given = ["model", 'folder + "/quantized.onnx"', *more]
        if skip:
            preparation += _EXCLUDING.format(op_type_of(skip))
            given.append("nodes_to_exclude=excluded")
        source = arguments(*given, per_channel=self._per_channel or None)
        return _SCRIPT.format(preparation=preparation, function=function, arguments=source)


@register_transform
class OrtQuantizeDynamic(_Quantizer):
    name = "ort-quantize-dynamic"

    def script(self, skip: str) -> str:
        return self._calling("quantize_dynamic", skip)


@register_transform
class OrtQuantizeStatic(_Quantizer):
    name = "ort-quantize-static"
    calibrates = True

    def script(self, skip: str) -> str:
        example = ", ".join(f"{name!r}: {array_source(array)}" for name, array in self.example().items())
        return self._calling("quantize_static", skip, _READER.format(example), "Reader()")
