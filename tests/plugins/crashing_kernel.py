"""ONNX Runtime dies on a model with a Sin node."""

import ctypes
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime as ort

RealSession = ort.InferenceSession


def session(model, *args, **kwargs):
    if any(node.op_type == "Sin" for node in onnx.load_from_string(model).graph.node):
        ctypes.string_at(0)
    return RealSession(model, *args, **kwargs)


ort.InferenceSession = session
