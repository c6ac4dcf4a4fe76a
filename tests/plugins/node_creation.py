"""The TorchScript exporter dies while it adds a Sin node, and raises while it adds a node with a mistyped attribute.

Two translating functions lead to each.
"""

import ctypes

import torch

real_inference = torch._C._jit_pass_onnx_node_shape_type_inference


def infer(node, *args):
    if node.kind() == "onnx::Sin":
        ctypes.string_at(0)
    return real_inference(node, *args)


def cos(g, x):
    return g.op("Sin", x)


def exp(g, x):
    return g.op("Exp", x, axis_i="first")


def tanh(g, x):
    return g.op("Tanh", x, axis_i="first")


torch._C._jit_pass_onnx_node_shape_type_inference = infer
for translation in (cos, exp, tanh):
    torch.onnx.register_custom_op_symbolic(f"aten::{translation.__name__}", translation, 17)
