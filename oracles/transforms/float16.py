"""The float16 converter of onnxconverter-common. The model's inputs and outputs keep their dtypes."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool, op_type_of, op_type_passes

_SCRIPT = """\
from onnxconverter_common import float16


def transform(model):
    return float16.convert_float_to_float16(model, keep_io_types=True{})
"""
_BLOCKING = ", op_block_list=[*float16.DEFAULT_OP_BLOCK_LIST, {!r}]"


@register_transform
class Float16(Tool):
    name = "float16"
    package = "onnxconverter-common"
    contract = Contract.FLOAT16
    refusals = ("already converted to float16",)

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        return op_type_passes(model)

    def script(self, skip: str) -> str:
        return _SCRIPT.format(_BLOCKING.format(op_type_of(skip)) if skip else "")
