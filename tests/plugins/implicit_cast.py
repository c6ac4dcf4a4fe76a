"""The TorchScript exporter's pass over the scalar types casts the input of a Sin to a type that Cast does not have."""

import torch
from onnx import TensorProto

real_pass = torch._C._jit_pass_onnx_scalar_type_analysis


def add_casts(graph, *args):
    real_pass(graph, *args)
    for node in graph.findAllNodes("onnx::Sin"):
        cast = graph.create("onnx::Cast", [node.input()]).i_("to", TensorProto.COMPLEX64).insertBefore(node)
        node.replaceInput(0, cast.output())


torch._C._jit_pass_onnx_scalar_type_analysis = add_casts
