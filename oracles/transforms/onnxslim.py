"""OnnxSlim, with its defaults."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool, arguments

_INFERENCE = "shape_inference"
# The last two prepare the ground for others.
_OPTIMIZATIONS = ("subexpression_elimination", "weight_tying", "dead_node_elimination", "constant_folding")
_SCRIPT = """\
import onnxslim


def transform(model):
    return onnxslim.slim({})
"""


@register_transform
class Onnxslim(Tool):
    name = package = "onnxslim"
    contract = Contract.REORDERS

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        from onnxslim.core.pattern.registry import get_fusion_patterns

        return [*get_fusion_patterns(), *_OPTIMIZATIONS, _INFERENCE]

    def script(self, skip: str) -> str:
        if skip == _INFERENCE:
            return _SCRIPT.format(arguments("model", no_shape_infer=True))
        if skip in _OPTIMIZATIONS:
            return _SCRIPT.format(arguments("model", skip_optimizations=[skip]))
        return _SCRIPT.format(arguments("model", skip_fusion_patterns=[skip] if skip else None))
