"""ONNX Optimizer, with its default passes."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool

_SCRIPT = """\
import onnxoptimizer


def transform(model):
    return onnxoptimizer.optimize(model{})
"""
_ALL_BUT = ", [one for one in onnxoptimizer.get_fuse_and_elimination_passes() if one != {!r}]"


@register_transform
class Onnxoptimizer(Tool):
    name = package = "onnxoptimizer"
    contract = Contract.REORDERS

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        import onnxoptimizer

        return sorted(onnxoptimizer.get_fuse_and_elimination_passes(), key=lambda name: not name.startswith("fuse"))

    def script(self, skip: str) -> str:
        return _SCRIPT.format(_ALL_BUT.format(skip) if skip else "")
