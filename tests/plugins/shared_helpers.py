"""Pairs of ops that the TorchScript exporter gets wrong in one function which both call."""

import torch
from onnx import TensorProto


def _series(g, x):
    return g.op("Sub", g.op("Add", x, g.op("Mul", x, x)), g.op("Exp", x))


def _through_floats(g, node, x):
    return g.op("Cast", g.op(node, g.op("Cast", x, to_i=TensorProto.FLOAT)), to_i=TensorProto.INT64)


def sin(g, x):
    return _series(g, x)


def cos(g, x):
    return g.op("Neg", _series(g, x))


def neg(g, x):
    return _through_floats(g, "Neg", x)


def absolute(g, x):
    return _through_floats(g, "Abs", x)


for op, translation in {"sin": sin, "cos": cos, "neg": neg, "abs": absolute}.items():
    torch.onnx.register_custom_op_symbolic(f"aten::{op}", translation, 17)
