"""A plugin with ops of its own, which plants faults in both exporters and in what runs after them."""

import os

import onnx
import onnx.version_converter
import torch
from onnxscript import opset18

from fuzzer.api import Args, Draw, op

FIXED = ["atan"]


def translates(name):
    def register(symbolic):
        torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, 9)
        return symbolic

    return register


@translates("ceil")
def wrong_node(g, x):
    return g.op("Floor", x)


@translates("atan")
def wrong_until_fixed(g, x):
    return g.op("Atan" if "atan" in FIXED else "Cos", x)


@translates("tan")
def wrong_again(g, x):
    return g.op("Tan" if "tan" in FIXED else "Cos", x)


@translates("erf")
def wrong_while_pending(g, x):
    return g.op("Cos", x)


@translates("sin")
def wrong_with_dynamic_axes(g, x):
    return g.op("Cos" if None in (x.type().varyingSizes() or ()) else "Sin", x)


@translates("sigmoid")
def wrong_when_large(g, x):
    return g.op("Cos" if x.type().sizes() == [1100] else "Sigmoid", x)


@translates("floor")
def wrong_behind_an_alias(g, x):
    return g.op("Cos", x)


@translates("isnan")
def wrong_dtype(g, x):
    return g.op("Cast", g.op("IsNaN", x), to_i=onnx.TensorProto.INT32)


@translates("asin")
def unknown_attribute(g, x):
    return g.op("Asin", x, axis_i=0)


@translates("selu")
def raises(g, x):
    return {}["alpha"]


@translates("acos")
def crashes(g, x):
    os.abort()


custom_translation_table = {torch.ops.aten.sinh.default: lambda x: opset18.Cosh(x)}


def optimize_wrongly(program, optimize=torch.onnx.ONNXProgram.optimize):
    optimize(program)
    for node in program.model.graph:
        if node.op_type == "Asinh":
            node.op_type = "Cosh"


def convert_wrongly(model, target_version, convert=onnx.version_converter.convert_version):
    converted = convert(model, target_version)
    for node in converted.graph.node:
        if node.op_type == "Sign":
            node.op_type = "Exp"
    return converted


torch.onnx.ONNXProgram.optimize = optimize_wrongly
onnx.version_converter.convert_version = convert_wrongly


class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def symbolic(g, x):
        return g.op("Identity", x)


ODD = ((Ellipsis, slice(None, 5, 2), None), [float("-inf"), 0.5], "edge", True)


def shift(x, index, limits, mode, flag, dtype):
    """It takes no other arguments than these, so the shrinker has to leave them."""
    if repr((index, limits, mode, flag)) != repr(ODD) or not isinstance(dtype, torch.dtype):
        raise ValueError("other arguments")
    return Shift.apply(x)


@op(shift)
def draw_shift(draw: Draw) -> Args:
    return Args(draw.tensor([1]), *ODD, draw.dtype())


def crowded(x, others, gain=1.0):
    return Shift.apply(x), x * gain


@op(crowded)
def draw_crowded(draw: Draw) -> Args:
    dtypes = ["float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    kinds = ["parameter", "buffer", "constant", "input"]
    x = draw.tensor([2])
    return Args(x, [draw.new((2,), dtype, "ordinary", kinds[i % 4]) for i, dtype in enumerate(dtypes)], gain=2.5)
