"""The dynamo exporter's optimizer gets two wrong rules, one without a name, and a right one that fires before them."""

import torch
from onnxscript.rewriter import RewriteRule, rewrite

RULES = [
    RewriteRule(lambda op, x: op.Neg(op.Neg(x)), lambda op, x: op.Identity(x), name="DoubleNegation"),
    RewriteRule(lambda op, x: op.Sin(x), lambda op, x: op.Cos(x)),
    RewriteRule(lambda op, x: op.Tanh(x), lambda op, x: op.Sigmoid(x), name="TanhToSigmoid"),
]
real_optimize = torch.onnx.ONNXProgram.optimize


def optimize(program):
    for rule in RULES:
        rewrite(program.model, [rule])
    real_optimize(program)


torch.onnx.ONNXProgram.optimize = optimize
