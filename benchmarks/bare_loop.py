"""The baseline: export each program with plain `torch.onnx.export`, check it, and run it once. Runs in a worker."""

import contextlib
import io
import time

import onnx
import onnxruntime
import torch

from generators.eager import execution


def seconds_for(cases):
    total = 0.0
    for case in cases:
        module, inputs = execution.build_module(case.program), execution.input_sets(case.program)[0]
        names, file = [f"x{i}" for i in range(len(inputs))], io.BytesIO()
        options = {"opset_version": case.opset, "input_names": names, "verbose": False}
        started = time.perf_counter()
        with contextlib.suppress(Exception):  # a failure ends the case, as it does in a campaign
            if case.exporter == "dynamo":
                model = torch.onnx.export(module, inputs, dynamo=True, **options).model_proto
            else:
                torch.onnx.export(module, inputs, file, dynamo=False, **options)
                model = onnx.load_from_string(file.getvalue())
            onnx.checker.check_model(model, full_check=True)
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = 1
            session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
            session.run(None, {one.name: inputs[names.index(one.name)].numpy() for one in session.get_inputs()})
        total += time.perf_counter() - started
    return total
