"""Checks two pretrained models under both exporters: as they are, and with a wrong translation planted for one op.

Needs `pip install transformers`, and downloads about 370 MB from Hugging Face.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """\
import torch
import transformers


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.{loader}.from_pretrained({name!r})

    def forward(self, x):
        return self.net(x)[0]


model, inputs = Model(), ({example},)
"""
PLANT = """\
import torch
from onnxscript import opset18 as op


def symbolic(g, x, *_):
    return {torchscript}


def translation(x, approximate: str = "none"):
    return {dynamo}


torch.onnx.register_custom_op_symbolic("aten::{op}", symbolic, 20)
custom_translation_table = {{torch.ops.aten.{op}.default: translation}}
"""
MODELS = [
    {
        "name": "microsoft/resnet-50",
        "loader": "AutoModelForImageClassification",
        "example": "torch.randn(1, 3, 224, 224)",
        "op": "relu",
        "torchscript": 'g.op("LeakyRelu", x)',
        "dynamo": "op.LeakyRelu(x)",
    },
    {
        "name": "distilbert/distilbert-base-uncased",
        "loader": "AutoModel",
        "example": "torch.randint(1000, 20000, (2, 16))",
        "op": "gelu",
        "torchscript": 'g.op("HardSwish", x)',
        "dynamo": "op.HardSwish(x)",
    },
]


def check(*arguments):
    started = time.monotonic()
    command = [sys.executable, "-m", "fuzzer", "check", "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr)
    rows = [[row[key] for key in ("verdict", "symptom", "blame", "ops") if row[key]] for row in json.loads(done.stdout)]
    return f"{time.monotonic() - started:.0f} s, {rows}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        script, plant = Path(folder, "model.py"), Path(folder, "plant.py")
        for model in MODELS:
            script.write_text(SCRIPT.format(**model))
            plant.write_text(PLANT.format(**model))
            for exporter in ("torchscript", "dynamo"):
                flags = script, "--exporter", exporter, "--opset", 20
                print(f"{model['name']}, {exporter}: {check(*flags)}", flush=True)
                print(f"  with a wrong {model['op']}: {check(*flags, '--plugin', plant)}", flush=True)


if __name__ == "__main__":
    main()
