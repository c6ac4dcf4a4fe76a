"""`onnx.version_converter`. It is also how a case gets to an opset that its exporter does not target."""

import onnx
import onnx.version_converter

from oracles.cases import OLDEST_OPSET, BadInput
from oracles.results.blame import ONNX
from oracles.stages import StepFailed, under_test
from oracles.transforms.base import Rewriter, register_transform

_OLDEST_TRIED = 11


@register_transform
class VersionConverter(Rewriter):
    name = "version-converter"
    project = ONNX
    switched_off = "before onnx.version_converter converts the model"
    package = "onnx"
    options = tuple(map(str, range(_OLDEST_TRIED, onnx.defs.onnx_opset_version() + 1)))

    def __init__(self, option: str) -> None:
        newest = onnx.defs.onnx_opset_version()
        if option not in map(str, range(OLDEST_OPSET, newest + 1)):
            raise BadInput(f"{self.name} needs an opset from {OLDEST_OPSET} to {newest}, as in {self.name}:17")
        self.opset = int(option)

    def apply(self, model: onnx.ModelProto, skip: str) -> onnx.ModelProto:
        try:
            with under_test():
                return onnx.version_converter.convert_version(model, self.opset)
        except StepFailed as error:
            # It refuses by failing an assertion, with the reason after it.
            if isinstance(error.__cause__, RuntimeError) and (
                reason := str(error.__cause__).partition("` failed: ")[2]
            ):
                raise StepFailed from NotImplementedError(f"onnx.version_converter: {reason}")
            raise

    def script(self, skip: str) -> str:
        return f"def transform(model):\n    return onnx.version_converter.convert_version(model, {self.opset})\n"
