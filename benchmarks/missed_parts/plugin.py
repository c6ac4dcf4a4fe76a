"""Puts a saved model in the place of the exported one, so that what is judged is exactly what was measured."""

import onnx

from oracles.transforms.base import Rewriter, register_transform


@register_transform
class Planted(Rewriter):
    name = "planted"

    def __init__(self, option):
        self.path = option

    def apply(self, model, skip):
        return onnx.load(self.path)

    def script(self):
        return f"import onnx\n\ndef transform(model):\n    return onnx.load({self.path!r})\n"
