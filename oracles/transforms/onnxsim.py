"""ONNX Simplifier, with its defaults."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool, arguments

_STAGES = ("constant_folding", "shape_inference")
_SCRIPT = """\
import onnxsim


def transform(model):
    return onnxsim.simplify({})[0]
"""


@register_transform
class Onnxsim(Tool):
    name = package = "onnxsim"
    contract = Contract.REORDERS

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        from onnxsim import onnxsim_cpp2py_export

        names = onnxsim_cpp2py_export._list_optimizers()
        return [*sorted(names, key=lambda name: not name.startswith("fuse")), *_STAGES]

    def script(self, skip: str) -> str:
        if skip in _STAGES:
            return _SCRIPT.format(f"model, skip_{skip}=True")
        return _SCRIPT.format(arguments("model", skipped_optimizers=[skip] if skip else None))
