"""Tells a gap in torch-mlir from a bug, and names the stage and the op."""

import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import onnx

from oracles import messages
from oracles.backends.base import Failed, Refused
from oracles.backends.torch_mlir.forms import other_forms
from oracles.onnx_graphs import graphs
from oracles.results.failures import Depth
from oracles.results.outputs import Feeds

_DIAGNOSTIC = re.compile(r'^error: (?:"([^"]*)"|unknown): (.*)', re.MULTILINE)
_ILLEGAL = re.compile(r"failed to legalize operation '([\w.]+)'( that was explicitly marked illegal)?")
_LIMIT = re.compile(r"unimplemented|NYI", re.IGNORECASE)


@dataclass(frozen=True)
class Fault:
    op: str  # the ONNX op, where the diagnostic leads back to one
    text: str
    lacks_op: bool = False  # nothing converts the ONNX op
    unclaimed: bool = False  # no lowering claims the torch op that it became


def classify(driver: ModuleType, error: Any, model: onnx.ModelProto, feeds: Feeds) -> Refused | Failed:
    fault = _read(driver, error, model)
    stage = driver.TO_TORCH if fault.lacks_op else error.stage
    depth = {driver.RUN: Depth.CPU, driver.LOWERING: Depth.BUILD}.get(stage, Depth.PARSE)
    line = ": ".join(filter(None, [stage, fault.op, fault.text]))
    if fault.lacks_op or messages.is_refusal(fault.text) or _LIMIT.search(fault.text):
        return Refused(f"{line}\n{error.reason}", depth)
    if error.stage in (driver.TO_TORCH, driver.LOWERING):
        for change, models in other_forms(model, feeds, fault.op):
            if all(_gets_past(driver, other, error.stage, fault) for other in models):
                return Failed(f"{line}; passes {change}\n{error.reason}", depth)
    return (Refused if fault.unclaimed else Failed)(f"{line}\n{error.reason}", depth)


def _gets_past(driver: ModuleType, model: onnx.ModelProto, stage: str, fault: Fault) -> bool:
    try:
        (driver.to_torch if stage == driver.TO_TORCH else driver.to_linalg)(model.SerializeToString())
    except driver.StageError as error:
        # Nodes are converted in order, so a model that now stops at another op has got further.
        return error.stage == stage == driver.TO_TORCH and _read(driver, error, model).op not in (fault.op, "")
    return True


def _read(driver: ModuleType, error: Any, model: onnx.ModelProto) -> Fault:
    types = {node.op_type for graph in graphs.all_graphs(model.graph) for node in graph.node}
    diagnostic = _DIAGNOSTIC.search(error.reason)
    place, text = diagnostic.groups("") if diagnostic else ("", error.reason)
    op = place if place in types else ""
    left = _operations(driver, error.module) if error.stage == driver.LOWERING else []
    # The conversion marks the ONNX ops that it knows as illegal, and lets the others through.
    if unknown := next((each for each in left if each.name == "torch.operator"), None):
        name = unknown.attributes["name"].value.removeprefix("onnx.")
        return Fault(name, "there is no conversion for this op", lacks_op=True)
    illegal = _ILLEGAL.match(text)
    if not illegal:
        prefix = "" if diagnostic or error.__cause__ is None else f"{type(error.__cause__).__name__}: "
        return Fault(op, prefix + _plain(text))
    name = illegal[1]
    if name == "torch.operator" and (inner := re.search(r'"(onnx\.(\w+))"', text)):
        return Fault(inner[2], f"failed to legalize {inner[1]}")
    if illegal[2] or error.stage != driver.LOWERING:
        return Fault(op, f"failed to legalize {name}")
    # The last pass names the first torch op that is left, which is mostly a constant that the culprit reads.
    culprits = [each for each in left if each.name.startswith("torch.aten.")]
    if culprit := next((each for each in culprits if "tensor" in str(list(each.results.types))), None) or next(
        iter(culprits), None
    ):
        place = re.sub(r'^loc\("|"\)$', "", str(culprit.location))
        op, name = place if place in types else "", culprit.name
    return Fault(op, f"failed to legalize {name}", unclaimed=True)


def _operations(driver: ModuleType, module: Any) -> list[Any]:
    found = []

    def visit(operation: Any) -> Any:
        found.append(operation)
        return driver.ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _plain(text: str) -> str:
    """Op names lose their quotes, so that they stay in the failure's kind. Types and lists go."""
    text = re.sub(r"'([a-z_]+\.[\w.]+)'", r"\1", messages.first_line(text.replace("\n^", ""), 1000))
    text = re.sub(r"'[^']*<[^']*'|!?[\w.]+<\S*>", "_", text)
    return re.sub(r"\[[-\d?, ]*\]", "[]", text)
