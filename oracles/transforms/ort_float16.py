"""ONNX Runtime's float16 converter. The model's inputs and outputs keep their dtypes."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool, op_type_of, op_type_passes

_SCRIPT = """\
from onnxruntime.transformers import float16, onnx_model as ort_model


def transform(model):
    converted = ort_model.OnnxModel(model)
    converted.convert_float_to_float16(keep_io_types=True{})
    converted.topological_sort()
    return converted.model
"""
_BLOCKING = ", op_block_list=[*float16.DEFAULT_OP_BLOCK_LIST, {!r}]"


@register_transform
class OrtFloat16(Tool):
    name = "ort-float16"
    package = "onnxruntime"
    contract = Contract.FLOAT16
    keeps_to_the_spec = False

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return op_type_passes(model)

    def script(self, skip: str) -> str:
        return _SCRIPT.format(_BLOCKING.format(op_type_of(skip)) if skip else "")
