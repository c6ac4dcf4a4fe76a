"""The TorchScript exporter dies while it infers the shape of a new Sin node."""

import ctypes

import torch

real_inference = torch._C._jit_pass_onnx_node_shape_type_inference


def infer(node, *args):
    if node.kind() == "onnx::Sin":
        ctypes.string_at(0)
    return real_inference(node, *args)


torch._C._jit_pass_onnx_node_shape_type_inference = infer
