"""Prints the ops per second of the plainest loop: export a chain of five simple ops, check it, and run it once."""

import io
import logging
import os
import random
import sys
import time
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import torch

SECONDS, LENGTH = 15, 5
STEPS = """
    x.relu() x.sin() x.abs() x.tanh() x+x x*2 x.transpose(0,1) x.softmax(-1) x.cumsum(0) x.clamp(0,1) torch.cat([x,x])
    x.sum(0,keepdim=True)
"""
FUNCTIONS = [eval(f"lambda x: {step}") for step in STEPS.split()]


class Chain(torch.nn.Module):
    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def forward(self, x):
        for function in self.functions:
            x = function(x)
        return x


def exported(model, x, exporter):
    if exporter == "dynamo":
        return torch.onnx.export(model, (x,), opset_version=18, verbose=False).model_proto.SerializeToString()
    file = io.BytesIO()
    torch.onnx.export(model, (x,), file, opset_version=18, dynamo=False)
    return file.getvalue()


def judge_one(exporter, rng):
    x = torch.rand(2, 3)
    data = exported(Chain(rng.choices(FUNCTIONS, k=LENGTH)).eval(), x, exporter)
    onnx.checker.check_model(data, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options)
    session.run(None, {session.get_inputs()[0].name: x.numpy()})


def main(exporter):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    rng, chains = random.Random(0), 0
    judge_one(exporter, rng)  # it imports the exporter
    started = time.monotonic()
    while (seconds := time.monotonic() - started) < SECONDS:
        judge_one(exporter, rng)
        chains += 1
    print(chains * LENGTH / seconds)


if __name__ == "__main__":
    main(sys.argv[1])
