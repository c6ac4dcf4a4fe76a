"""Shows a bug of an architecture with torch and ONNX Runtime alone: `confirm.py NAME EXPORTER < row.json`.

It prints what it sees. The exit status is 1 if that is an error, another shape, or values apart by over 1e-4 of the
largest, which is some 800 roundings of float32.
"""

import copy
import json
import os
import sys
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
from architectures import build


def tensors_of(value):
    if torch.is_tensor(value):
        return [value]
    if hasattr(value, "layers"):
        return [tensor for layer in value.layers for tensor in (layer.keys, layer.values)]
    if hasattr(value, "cross_attention_cache"):
        return tensors_of([value.self_attention_cache, value.cross_attention_cache])
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    return [tensor for part in parts for tensor in tensors_of(part)]


class OnTensors(torch.nn.Module):
    def __init__(self, model, example):
        super().__init__()
        self.model, self.example = model, lambda: example

    def forward(self, *tensors):
        given, inputs = iter(tensors), {}
        for key, value in self.example().items():
            inputs[key] = next(given) if torch.is_tensor(value) else copy.copy(value)
            if not torch.is_tensor(value):
                inputs[key].layers = [copy.copy(layer) for layer in value.layers]
                for layer in inputs[key].layers:
                    layer.keys, layer.values = next(given), next(given)
        return tuple(tensors_of(self.model(**inputs)))


def exported(model, example, axes, exporter, path):
    names = [f"x{index}" for index in range(len(example))]
    if exporter == "dynamo":
        options = {"dynamic_shapes": (tuple(dict.fromkeys(some, torch.export.Dim.DYNAMIC) for some in axes),)}
    else:
        options = {"dynamic_axes": dict(zip(names, axes, strict=True))}
    torch.onnx.export(model, tuple(example), path, input_names=names, dynamo=exporter == "dynamo", **options)
    return onnxruntime.InferenceSession(path)


def fault(name, exporter, row):
    model, example, dynamic_axes = build(name)
    axes = [dynamic_axes[key] for key, value in example.items() for _ in tensors_of(value)]
    model, example = OnTensors(model, example).eval(), tensors_of(example)
    inputs = example
    if row["input"]:
        arrays = (np.array(one["values"], one["dtype"]).reshape(one["shape"]) for one in row["input"]["tensors"])
        inputs = list(map(torch.from_numpy, arrays))
    with torch.no_grad():
        expected = [output.numpy() for output in model(*inputs)]
    try:
        with tempfile.TemporaryDirectory() as folder:
            session = exported(model, example, axes, exporter, f"{folder}/model.onnx")
        actual = session.run(None, {one.name: inputs[int(one.name[1:])].numpy() for one in session.get_inputs()})
    except Exception as error:
        while error.__cause__:
            error = error.__cause__
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    for wanted, got in zip(expected, actual, strict=True):
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return f"{got.dtype}{list(got.shape)} for {wanted.dtype}{list(wanted.shape)}"
        if not (error := np.abs(wanted - got).max() / np.abs(wanted).max()) < 1e-4:
            return f"off by {error:.2g} of the largest value"
    return ""


if __name__ == "__main__":
    sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(2))
    seen = fault(*sys.argv[1:], json.load(sys.stdin))
    print(seen or "nothing")
    sys.exit(bool(seen))
