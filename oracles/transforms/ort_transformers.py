"""The fusions of ONNX Runtime's transformer optimizer, for its default type of model."""

from collections.abc import Sequence

import onnx

from oracles.transforms.base import Contract, register_transform
from oracles.transforms.tool import Tool

_SCRIPT = """\
from onnxruntime.transformers import optimizer


def transform(model):
    options = optimizer.FusionOptions("bert")
{}    return optimizer.optimize_by_fusion(model, optimization_options=options).model
"""


@register_transform
class OrtTransformers(Tool):
    name = "ort-transformers"
    package = made_for = "onnxruntime"
    contract = Contract.REORDERS
    keeps_to_the_spec = False

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        from onnxruntime.transformers.optimizer import FusionOptions

        enabled = [name for name, value in vars(FusionOptions("bert")).items() if name.startswith("enable_") and value]
        # A longer name builds on a shorter one, as `bias_gelu` does on `gelu`.
        return sorted(enabled, key=lambda name: ("inference" in name, -len(name)))

    def script(self, skip: str) -> str:
        return _SCRIPT.format(f"    options.{skip} = False\n" if skip else "")
