"""The dynamo exporter translates sin as Cos."""

import torch
from onnxscript import opset18


def planted(x):
    return opset18.Cos(x)


custom_translation_table = {torch.ops.aten.sin.default: planted}
