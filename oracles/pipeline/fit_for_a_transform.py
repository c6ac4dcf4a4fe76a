"""Whether a program's model is one that a transform can be judged on. Runs in a worker."""

import numpy as np

from generators.program.values import is_float
from oracles.backends.registry import FAST_WITNESS
from oracles.backends.running import node_values
from oracles.checks.compare import fits
from oracles.comparing.noise import QUANTIZED, low_precisions
from oracles.onnx_graphs import graphs
from oracles.pipeline.corroboration import disputed_pool
from oracles.pipeline.loaded_case import LoadedCase
from oracles.results.failures import Judgement, Verdict
from oracles.transforms.base import Contract


def why_it_tests_no_transform(loaded: LoadedCase, before: LoadedCase, judgement: Judgement) -> str:
    """A transform must be given a model that is right, and that somebody might give it. `judgement` is of `before`."""
    if flaw := next((one for one in judgement.failures if one.verdict != Verdict.UNSPECIFIED), None):
        return f"it goes wrong before the transform: {flaw.message}"
    if not graphs.real_inputs(before.model):
        return "its model has no inputs"
    if not _declares_its_outputs_truly(before):
        return "its model declares a shape that holds only for its example, and a transform may rely on that"
    if reason := disputed_pool(before.model, before.input_sets[0].feeds):  # a tool may go by ONNX's formula
        return reason
    if Contract.QUANTIZED in loaded.contracts and QUANTIZED in low_precisions(before.model):
        return "its model is quantized already"
    calibrates = any(rewriter.calibrates for _, rewriter in loaded.rewriters)
    if calibrates and "bfloat16" in low_precisions(before.model):
        return "a calibration takes NumPy's arrays, and ONNX Runtime has none of bfloat16"
    if calibrates and not _is_finite_on_its_example(before):
        return "no scale can be calibrated on inf or NaN"
    return ""


def _declares_its_outputs_truly(loaded: LoadedCase) -> bool:
    shapes = list(map(graphs.shape_of, loaded.model.graph.output))
    return all(
        fits(shape, array.shape)
        for inputs in loaded.input_sets
        for shape, array in zip(shapes, inputs.expected or (), strict=False)
    )


def _is_finite_on_its_example(loaded: LoadedCase) -> bool:
    values = node_values(loaded.model, loaded.input_sets[0].feeds, FAST_WITNESS).values()
    return all(np.isfinite(array.astype(np.float64)).all() for array in values if is_float(array))
