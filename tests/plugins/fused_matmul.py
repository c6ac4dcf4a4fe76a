"""ONNX Runtime doubles the scale of each FusedMatMul that its optimizer makes.

The passes are the real ones, so the fault shows only while a real fusion fires. Imports nothing of this project.
"""

import os
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime as ort

RealSession = ort.InferenceSession


def session(model, options, *args, **kwargs):
    if options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_DISABLE_ALL:
        return RealSession(model, options, *args, **kwargs)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = os.path.join(folder, "optimized.onnx")
        RealSession(model, options, *args, **kwargs)
        optimized = onnx.load(options.optimized_model_filepath)
    for node in optimized.graph.node:
        if node.op_type == "FusedMatMul":
            next(one for one in node.attribute if one.name == "alpha").f *= 2
    options.optimized_model_filepath = ""
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return RealSession(optimized.SerializeToString(), options, *args, **kwargs)


ort.InferenceSession = session
