"""onnxscript's optimizer, called as the dynamo exporter calls it. onnxscript is imported late: it takes seconds."""

from collections.abc import Sequence
from contextlib import suppress

import onnx
import torch

from oracles.exporters.rewrite_rules import watching_rules
from oracles.results.blame import EXPORT_OPTIMIZER
from oracles.stages import StepFailed, under_test
from oracles.transforms.base import Rewriter, register_transform

_SCRIPT = """\
from onnxscript import ir


def transform(model):
    program = torch.onnx.ONNXProgram(ir.from_proto(model), None)
    {}program.optimize()
    return program.model_proto
"""
_WITHOUT_A_RULE = "with without_rule({!r}):\n        "  # export.py defines it


@register_transform
class OnnxscriptOptimizer(Rewriter):
    name = EXPORT_OPTIMIZER
    switched_off = "without onnxscript's optimizer (optimize=False)"
    package = "onnxscript"

    def apply(self, model: onnx.ModelProto, skip: str) -> onnx.ModelProto:
        with watching_rules(skip):
            return _optimize(model)

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        """The rewrite rules that fire."""
        with watching_rules() as fired, suppress(StepFailed):  # those before an error may have led to it
            _optimize(model)
        return fired

    def script(self, skip: str) -> str:
        return _SCRIPT.format(_WITHOUT_A_RULE.format(skip) if skip else "")


def _optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxscript import ir

    with under_test():
        program = torch.onnx.ONNXProgram(ir.from_proto(model), None)
        program.optimize()
        optimized: onnx.ModelProto = program.model_proto
    return optimized
