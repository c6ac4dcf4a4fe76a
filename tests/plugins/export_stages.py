"""One fault in each stage of both exporters, each for an op of its own."""

import onnx_ir
import torch
from onnxscript import opset18
from torch.onnx._internal.exporter import _decomp, _fx_passes, _ir_passes

aten = torch.ops.aten


def after(owner, name, spoil):
    real = getattr(owner, name)

    def spoiled(subject, *args):
        result = real(subject, *args)
        spoil(subject, result)
        return result

    setattr(owner, name, spoiled)


# Capture: exp is recorded as cos.

real_exp = torch.Tensor.exp
torch.Tensor.exp = lambda x: torch.cos(x) if torch.jit.is_tracing() or torch.compiler.is_exporting() else real_exp(x)


# TorchScript


def swapping(kind, other):
    def swap(graph, _):
        for node in graph.findAllNodes(kind):
            new = graph.create(other, [node.input()]).insertBefore(node)
            node.output().replaceAllUsesWith(new.output().setType(node.output().type()))
            node.destroy()

    return swap


def sin(g, x):
    return g.op("Cos", x)


def sigmoid(g, x):
    return g.op("Tanh", x)


def relu(g, x):
    is_static = x.type().sizes() is not None
    return g.op("Relu" if is_static else "Neg", x)


for translation in (sin, sigmoid, relu):
    torch.onnx.register_custom_op_symbolic(f"aten::{translation.__name__}", translation, 17)
after(torch._C, "_jit_pass_cse", swapping("aten::tan", "aten::tanh"))
after(torch._C, "_jit_pass_onnx_constant_fold", swapping("onnx::Atan", "onnx::Tanh"))


# Dynamo


def tan(x):
    return aten.tanh(x)


def retarget(module, _):
    for node in module.graph.find_nodes(op="call_function", target=aten.atan.default):
        node.target = aten.tanh.default


def spoil_if_optimized(model, _):
    for node in model.graph:
        if node.op_type == "Asinh" and model.meta.get("optimized"):
            node.attributes["axis"] = onnx_ir.AttrInt64("axis", 0)


def aten_sin(x):
    return opset18.Cos(x)


def aten_relu(x):
    return opset18.Relu(x) if x.shape.is_static() else opset18.Neg(x)


custom_translation_table = {aten.sin.default: aten_sin, aten.relu.default: aten_relu}
after(_decomp, "create_onnx_friendly_decomposition_table", lambda _, table: table.update({aten.tan.default: tan}))
after(_fx_passes, "insert_type_promotion_nodes", retarget)
after(torch.onnx.ONNXProgram, "optimize", lambda program, _: program.model.meta.update(optimized=True))
after(_ir_passes, "rename_inputs", spoil_if_optimized)
