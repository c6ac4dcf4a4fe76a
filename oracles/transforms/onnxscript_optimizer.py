"""onnxscript's optimizer, called as the dynamo exporter calls it. onnxscript is imported late: it takes seconds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import onnx
import torch

from generators.origins import our_code
from oracles.results.blame import EXPORT_OPTIMIZER
from oracles.stages import StepFailed, under_test
from oracles.transforms.base import Rewriter, register_transform

_SCRIPT = """\
from onnxscript import ir


def transform(model):
    program = torch.onnx.ONNXProgram(ir.from_proto(model), None)
    program.optimize()
    return program.model_proto
"""


@register_transform
class OnnxscriptOptimizer(Rewriter):
    name = EXPORT_OPTIMIZER
    switched_off = "without onnxscript's optimizer (optimize=False)"

    def apply(self, model: onnx.ModelProto, skip: str) -> onnx.ModelProto:
        with _watching_rules(skip):
            return _optimize(model)

    def passes(self, model: onnx.ModelProto) -> Sequence[str]:
        """The rewrite rules that fire."""
        with _watching_rules() as fired, suppress(StepFailed):  # those before an error may have led to it
            _optimize(model)
        return fired

    def script(self) -> str:
        return _SCRIPT


def _optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxscript import ir

    with under_test():
        program = torch.onnx.ONNXProgram(ir.from_proto(model), None)
        program.optimize()
        optimized: onnx.ModelProto = program.model_proto
    return optimized


@contextmanager
def _watching_rules(skip: str = "") -> Iterator[list[str]]:
    """While active, the rule `skip` is left out, and the list collects those that change a model."""
    from onnxscript.rewriter import RewriteRule

    fired: list[str] = []
    try_rewrite = RewriteRule.try_rewrite

    def watched(rule: Any, *args: Any, **kwargs: Any) -> Any:
        name = rule.name or _pattern_name(rule)
        replacement = None if name == skip else try_rewrite(rule, *args, **kwargs)
        if replacement is not None and name not in fired:
            fired.append(name)
        return replacement

    with mock.patch.object(RewriteRule, "try_rewrite", watched):
        yield fired


@our_code()
def _pattern_name(rule: Any) -> str:
    """An unnamed rule goes by the ONNX ops that it matches."""
    return "+".join(str(node.op) for node in rule._target_pattern) + " rule"
