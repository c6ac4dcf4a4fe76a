"""Finds the refusals of ONNX Runtime that are the fault of the model's maker, though the checker passes the model."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnx.inliner

from oracles.cases import Case
from oracles.checks.preconditions import broken_preconditions
from oracles.onnx_graphs import graphs

_UNKNOWN_OP = re.compile(r"(\w+)\(-?\d+\) is not a registered function/op")
_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)\(")
# The experimental ops left the spec with this opset. The checker still lets them pass.
_NO_EXPERIMENTS_SINCE = 10
# What these say can be said at every opset without them. Each has its default, and that other way.
_SHORTHANDS = {"auto_pad": (b"NOTSET", "explicit pads"), "layout": (0, "a Transpose")}


def makers_fault(
    case: Case, model: onnx.ModelProto, refusal: str, values: Callable[[], Mapping[str, np.ndarray]]
) -> tuple[str, str] | None:
    """The type of the node that ONNX Runtime refuses with these words, and a sentence on why its maker is at fault."""
    whole = onnx.inliner.inline_local_functions(model) if model.functions else model
    nodes = [node for graph in graphs.all_graphs(whole.graph) for node in graph.node]
    if missing := _UNKNOWN_OP.search(refusal) or _NO_KERNEL.search(refusal):
        opset = graphs.opset_of(model)
        faults = [(node.op_type, _missing_op(case, node, opset)) for node in nodes if node.op_type == missing[1]]
        return next((fault for fault in faults if fault[1]), None)
    for node in nodes:
        if case.exporter and (fault := _needless_attribute(node, refusal)):
            return node.op_type, fault
    # Only the words differ from those of a runtime error: "unsupported" for what the spec rules out.
    return next((fault for fault in broken_preconditions(model, values()) if refusal.startswith(f"{fault[0]}:")), None)


def _missing_op(case: Case, node: onnx.NodeProto, opset: int) -> str:
    if node.domain in ("", "ai.onnx"):
        # An old file may have been valid when it was written. An exporter writes today.
        is_removed = not onnx.defs.has(node.op_type) and (case.exporter or opset >= _NO_EXPERIMENTS_SINCE)
        return f"{node.op_type} has been removed from the spec." if is_removed else ""
    # The spec allows custom ops, and a user's model may ask for one. A program never does.
    if case.subject.program is not None and not node.domain.startswith(("ai.onnx", "com.microsoft")):
        return f"{node.op_type} is in the domain {node.domain!r}, which the exporter has made up."
    return ""


def _needless_attribute(node: onnx.NodeProto, refusal: str) -> str:
    if refusal.partition(":")[0] not in (node.op_type, "Exception during initialization"):
        return ""
    words = refusal.replace("_", "").lower()
    for name, value in graphs.attributes_of(node).items():
        if name in _SHORTHANDS and value != _SHORTHANDS[name][0] and name.replace("_", "") in words:
            instead = _SHORTHANDS[name][1]
            return f"ONNX Runtime rejects the {name} of {node.op_type}, and the exporter could have used {instead}."
    return ""
