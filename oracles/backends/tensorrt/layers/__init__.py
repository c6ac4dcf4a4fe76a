"""What each type of layer computes, by TensorRT's documentation.

Repro scripts inline these rules, so top-level names must be unique across the package (see `script.py`).
"""

from collections.abc import Callable, Mapping
from typing import Any

from oracles.backends.tensorrt.layers import control, movement, pointwise, reductions, windows

RULES: Mapping[str, Callable[..., Any]] = {
    "ACTIVATION": pointwise.activation,
    "ATTENTION_OUTPUT": control.attention_output,
    "CAST": pointwise.cast,
    "CONCATENATION": movement.concatenation,
    "CONDITIONAL_INPUT": pointwise.cast,
    "CONDITIONAL_OUTPUT": control.conditional_output,
    "CONSTANT": movement.constant,
    "CONVOLUTION": windows.convolution,
    "CUMULATIVE": reductions.cumulative,
    "DECONVOLUTION": windows.deconvolution,
    "EINSUM": reductions.einsum,
    "ELEMENTWISE": pointwise.elementwise,
    "FILL": movement.fill,
    "GATHER": movement.gather,
    "IDENTITY": pointwise.cast,
    "LOOP_OUTPUT": control.loop_output,
    "MATRIX_MULTIPLY": reductions.matrix_multiply,
    "NON_ZERO": movement.non_zero,
    "NORMALIZATION": reductions.normalization,
    "ONE_HOT": movement.one_hot,
    "PADDING": movement.padding,
    "PARAMETRIC_RELU": pointwise.parametric_relu,
    "POOLING": windows.pooling,
    "REDUCE": reductions.reduce,
    "RESIZE": windows.resize,
    "REVERSE_SEQUENCE": movement.reverse_sequence,
    "SCALE": pointwise.scale_layer,
    "SCATTER": movement.scatter,
    "SELECT": pointwise.select,
    "SHAPE": control.shape_layer,
    "SHUFFLE": movement.shuffle,
    "SLICE": movement.slice_layer,
    "SOFTMAX": reductions.softmax,
    "SQUEEZE": movement.squeeze,
    "TOPK": reductions.topk,
    "UNARY": pointwise.unary,
    "UNSQUEEZE": movement.unsqueeze,
}
