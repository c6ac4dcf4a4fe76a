"""The exporters by name, and export at opsets that they do not target."""

from dataclasses import replace

import onnx
import onnx.version_converter

from oracles.exporters.base import Export, Exporter, Request, under_test
from oracles.exporters.dynamo import Dynamo
from oracles.exporters.torchscript import TorchScript

EXPORTERS: dict[str, Exporter] = {exporter.name: exporter for exporter in (TorchScript(), Dynamo())}


def nearest_opset(exporter: Exporter, opset: int) -> int:
    return min(max(opset, exporter.opsets[0]), exporter.opsets[-1])


def _opset_to_ask_for(exporter: Exporter, opset: int) -> int:
    return opset if opset in exporter.converts_to else nearest_opset(exporter, opset)


def export(exporter: Exporter, request: Request) -> Export:
    """At an opset that the exporter does not offer, this converts from the nearest that it targets."""
    native = _opset_to_ask_for(exporter, request.opset)
    result = exporter.export(replace(request, opset=native))
    if native == request.opset:
        return result
    with under_test():
        return replace(result, model=_convert(result.model, request.opset))


def _convert(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The converter refuses by failing an assertion, with the reason after it."""
    try:
        return onnx.version_converter.convert_version(model, opset)
    except RuntimeError as error:
        if reason := str(error).partition("` failed: ")[2]:
            raise NotImplementedError(f"onnx.version_converter: {reason}") from None
        raise


def script(exporter: Exporter, request: Request) -> str:
    native = _opset_to_ask_for(exporter, request.opset)
    source = exporter.script(replace(request, opset=native))
    if native == request.opset:
        return source
    conversion = (
        f"def export():\n    return onnx.version_converter.convert_version(export_natively(), {request.opset})\n"
    )
    return source.replace("def export()", "def export_natively()") + "\n\n" + conversion
