"""Counts the false alarms and the misses of `fuzz compare`. Needs transformers.

Tiny models are exported, and then fused, converted to float16 or quantized by ONNX Runtime's tools. Each result is
compared with its export, with the search. Then it is made again with one fault, and compared on the example alone,
which can only miss more. A fault's size is how far it moves the output, over how far the conversion itself does.
"""

import argparse
import logging
import os
import random
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import onnx
import onnxruntime
import torch

from benchmarks.compared_parts import faults, models
from benchmarks.compared_parts.conversions import CONVERSIONS
from benchmarks.missed_parts.float64 import in_onnxruntime
from fuzzer.api import BugFound, assert_matches

SIZES = {"under 1": 1, "1 to 3": 3, "3 to 10": 10, "10 and more": np.inf}
LEAST_EFFECT = 1e-4
ATTEMPTS, CALIBRATION_SAMPLES, NEAR = 10, 8, 3


class Original:
    def __init__(self, name, folder):
        module, inputs, axes = models.build(name)
        self.name, self.path = name, folder / f"{name}.onnx"
        options = {"input_names": list(inputs), "dynamic_axes": axes, "dynamo": False, "opset_version": 17}
        torch.onnx.export(module, tuple(inputs.values()), self.path, **options)
        self.model, self.feeds = onnx.load(self.path), as_arrays(inputs)
        self.samples = [as_arrays(models.sample(name)) for _ in range(CALIBRATION_SAMPLES)]
        np.savez(self.path.with_suffix(".npz"), **self.feeds)

    def compare(self, shipped, search):
        onnx.save(shipped, path := self.path.with_name("shipped.onnx"))
        try:
            return assert_matches(self.path, path, search=search)[0]
        except BugFound as found:
            return found.rows[0]

    def distance(self, one, other):
        first, second = (in_onnxruntime(model, [self.feeds])[0][0].astype(np.float64) for model in (one, other))
        return np.nan_to_num(np.linalg.norm(first - second) / np.linalg.norm(first), nan=np.inf)


def as_arrays(inputs):
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def planted(original, right, convert, fault, rng):
    """A wrong file, how far the fault moves the output, and the names of the nodes near it."""
    before = right if fault is faults.wrong_scale else original.model
    for _ in range(ATTEMPTS):
        with suppress(Exception):  # a plant need not run, or convert
            wrong, guilty = fault(before, rng)
            if (effect := original.distance(before, wrong)) > LEAST_EFFECT:
                shipped = wrong if before is right else convert(wrong, original.samples)
                return shipped, effect, nodes_near(wrong, guilty)
    return None


def nodes_near(model, name):
    """The node, and those that follow within a few steps. A quantizer's nodes begin with these names."""
    near = [node for node in model.graph.node if node.name == name]
    for _ in range(NEAR):
        made = {output for node in near for output in node.output}
        near = [node for node in model.graph.node if node.name == name or made.intersection(node.input)]
    return [node.name for node in near]


def measure(original, conversion, seed, counts):
    convert, label = CONVERSIONS[conversion], f"{original.name} {conversion}"
    try:
        right = convert(original.model, original.samples)
    except Exception as error:
        print(f"{label}: left out, since the tool raises {error!r}")
        return
    row, noise = original.compare(right, search=True), original.distance(original.model, right)
    counts.update({"right": 1, ("right", row["verdict"]): 1, "inputs": row["inputs_judged"]})
    print(f"{label}: {row['verdict']} on {row['inputs_judged']} inputs, off by {noise:.2g} {row['message'] or ''}")
    for fault in (faults.stale_weight, faults.wrong_node, faults.wrong_scale):
        if plant := planted(original, right, convert, fault, random.Random(f"{seed} {label} {fault.__name__}")):
            wrong, effect, near = plant
            row, ratio = original.compare(wrong, search=False), effect / max(noise, 1e-9)
            size = next((name for name, limit in SIZES.items() if ratio < limit), [*SIZES][-1])
            is_placed = any(f"'{name}" in (row["site"] or "") for name in near)
            counts.update({size: 1, (size, "found"): int(row["verdict"] == "bug"), (size, "placed"): int(is_placed)})
            print(
                f"  {fault.__name__} of size {ratio:.3g} at {near[0]}: {row['verdict']} {row['site'] or ''}", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES)
    parser.add_argument("--seed", type=int, default=0)
    options, counts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    logging.disable()
    onnxruntime.set_default_logger_severity(4)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            original = Original(name, Path(folder))
            for conversion in CONVERSIONS:
                measure(original, conversion, options.seed, counts)
    verdicts = f"{counts['right', 'pass']} pass, and {counts['right', 'bug']} are false alarms"
    print(f"\nOf {counts['right']} right files, on {counts['inputs']} inputs: {verdicts}")
    for size in SIZES:
        print(f"Faults of size {size}: {counts[size]}, found {counts[size, 'found']}, placed {counts[size, 'placed']}")


if __name__ == "__main__":
    main()
