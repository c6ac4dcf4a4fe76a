"""Mistakes that the TorchScript exporter makes in several ops alike, and others beside them that only look so."""

import torch
from onnx import TensorProto


def _scaled(g, x, factor):
    constant = g.op("Constant", value_t=torch.tensor(factor, dtype=torch.float32))
    return g.op("Mul", x, g.op("CastLike", constant, x))


def _in_float32(g, x):
    return g.op("Cast", g.op("Sqrt", g.op("Cast", x, to_i=TensorProto.FLOAT)), to_i=TensorProto.DOUBLE)


SYMBOLICS = {
    "sin": lambda g, x: g.op("Sin", x),  # right for floats
    "cos": lambda g, x: g.op("Neg", x),  # wrong for floats too
    "rad2deg": lambda g, x: _scaled(g, x, 180 / torch.pi),
    "sqrt": _in_float32,
    "tan": lambda g, x: g.op("Tan", x) if x.type().scalarType() == "Float" else g.op("Neg", x),
}
for name, symbolic in SYMBOLICS.items():
    torch.onnx.register_custom_op_symbolic(f"aten::{name}", symbolic, 9)
