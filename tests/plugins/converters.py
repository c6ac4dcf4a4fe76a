"""Both version converters turn down a Sigmoid node, each in its own manner. ONNX's also breaks on an Exp."""

import onnx.version_converter
import onnxscript.version_converter

real_onnx = onnx.version_converter.convert_version
real_onnxscript = onnxscript.version_converter.convert_version


def fail_an_assertion(model, target_version):
    nodes = {node.op_type for node in model.graph.node}
    if "Sigmoid" in nodes:
        raise RuntimeError("convert.h:1: lookup: Assertion `false` failed: Sigmoid stays as it is")
    if "Exp" in nodes:
        raise RuntimeError("the graph has a cycle")
    return real_onnx(model, target_version)


def leave_unconverted(model, *args, **kwargs):
    if all(node.op_type != "Sigmoid" for node in model.graph):
        real_onnxscript(model, *args, **kwargs)


onnx.version_converter.convert_version = fail_an_assertion
onnxscript.version_converter.convert_version = leave_unconverted
