"""What the WebGPU Shading Language leaves to the driver: the accuracy of its functions, and inf and NaN."""

from collections.abc import Mapping

import numpy as np
import onnx

from generators.program.values import is_float

APPROXIMATES = "a shader's functions need be only so accurate"
ASSUMES_FINITE = "a shader may assume that no value is infinite, NaN, subnormal or a huge angle"

# Bounds from its section "Floating Point Accuracy", each as a share of the result or of 1, whichever is larger.
_ACCURACY = {
    **dict.fromkeys(["Sin", "Cos", "Tan", "Atan", "DFT", "STFT"], 2.0**-11),
    **dict.fromkeys(["Asin", "Acos"], 7e-5),
    **dict.fromkeys(["Tanh", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Gelu", "Mish"], 1e-5),
    # These are built from `exp` and `log`, whose error near 1 is absolute.
    **dict.fromkeys(["Log", "Erf", "Softplus", "Elu", "Selu", "Celu", "LogSoftmax", "ReduceLogSumExp"], 2.0**-20),
}
_ACCURACY_IN_HALF = 2.0**-7  # of `sin`, `cos` and `log`
_HALF_ROUNDING = 2.0**-11
_PERIODIC = ("Sin", "Cos", "Tan")
_LARGEST_ANGLE = 1e3  # nothing is promised beyond pi, but drivers do well far beyond that

Values = Mapping[str, np.ndarray]


def approximation_errors(model: onnx.ModelProto, values: Values) -> dict[str, np.ndarray]:
    """By the name of a node's result."""
    errors = {}
    for node in model.graph.node:
        if (result := values.get(node.output[0])) is not None and is_float(result):
            is_a_half_function = node.op_type in _ACCURACY and result.dtype == np.float16
            accuracy = _ACCURACY_IN_HALF if is_a_half_function else _ACCURACY.get(node.op_type, 0)
            error = accuracy * np.maximum(_sizes(result), 1)
            if result.dtype == np.float16:  # the CPU provider computes a chain of these in float32
                error = error + _HALF_ROUNDING * _sizes(result)
            if error.any():
                errors[node.output[0]] = error
    return errors


def results_of_odd_floats(model: onnx.ModelProto, values: Values) -> dict[str, np.ndarray]:
    """The whole result of each node that reads or makes such a value."""
    odd = {name for name, array in values.items() if is_float(array) and _has_an_odd_float(array)}
    for node in model.graph.node:
        if node.op_type in _PERIODIC and np.any(_sizes(values.get(node.input[0], np.zeros(()))) > _LARGEST_ANGLE):
            odd.add(node.output[0])
    nodes = (node for node in model.graph.node if odd.intersection([*node.input, *node.output]))
    return {name: np.ones(values[name].shape, bool) for node in nodes for name in node.output if name in values}


def _sizes(array: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(array.astype(np.float64)), posinf=0)


def _has_an_odd_float(array: np.ndarray) -> bool:
    sizes = np.abs(array.astype(np.float64))
    tiny = np.finfo(np.float16 if array.dtype == np.float16 else np.float32).smallest_normal
    return bool(np.any(~np.isfinite(sizes) | ((sizes > 0) & (sizes < tiny))))
