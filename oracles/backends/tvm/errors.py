"""Tells a gap in TVM from a bug, and names the stage and the op."""

import re
import traceback
from types import ModuleType
from typing import Any

import onnx

from oracles import messages
from oracles.backends.base import Failed, Refused
from oracles.results.failures import Depth

# The front end's own words for a limit. ONNX never demands a constant, nor knows a ShapeExpr.
_LIMIT = re.compile(
    r"cannot handle|\bonly\b.*\bsupported|only applies to|(must|needs? to|should) be (a )?(constant|static)"
    r"|requires? (a )?(constant|static)",
    re.IGNORECASE,
)
_NOT_LOWERED = re.compile(r"CodeGenVM cannot .*?\bR\.([\w.]+)\(", re.DOTALL)
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def classify(driver: ModuleType, error: Any, model: onnx.ModelProto) -> Refused | Failed:
    cause = error.__cause__
    depth = {driver.IMPORT: Depth.PARSE, driver.COMPILE: Depth.BUILD}.get(error.stage, Depth.CPU)
    if stuck := _NOT_LOWERED.search(error.reason):
        text = f"relax.{stuck[1]} was not legalized"
        is_gap = not _has_legalization(driver, f"relax.{stuck[1]}")
    else:
        text = f"{type(cause).__name__}: {_plain(error.reason)}".removesuffix(": ")
        is_gap = isinstance(cause, NotImplementedError) or messages.is_refusal(text) or bool(_LIMIT.search(text))
    op = _op_in_hand(cause)
    if not is_gap and _has_early_negative_axis(model, op):
        text, is_gap = f"a negative axis is not defined at this opset ({text})", True
    line = ": ".join(filter(None, [error.stage, op, text]))
    return (Refused if is_gap else Failed)(f"{line}\n{error.reason}", depth)


def _has_legalization(driver: ModuleType, name: str) -> bool:
    op = driver.tvm.ir.Op
    return name in op.list_op_names() and op.get(name).get_attr("FLegalize") is not None


def _has_early_negative_axis(model: onnx.ModelProto, op: str) -> bool:
    """Most ops got negative axes in opset 11. The checker lets earlier ones pass, but a consumer need not."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset >= 11 or not onnx.defs.has(op, opset):
        return False
    documented = onnx.defs.get_schema(op, opset).attributes
    given = (item for node in model.graph.node if node.op_type == op for item in node.attribute)
    negative = (item.name for item in given if item.name in ("axis", "axes") and min([item.i, *item.ints]) < 0)
    return any(
        name in documented and "negative" not in documented[name].description.lower().replace("non-negative", "")
        for name in negative
    )


def _op_in_hand(error: BaseException) -> str:
    """The ONNX op that the front end was converting. Its messages seldom say."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    converting = [frame for frame in frames if frame.f_code.co_name in ("_construct_nodes", "_convert_operator")]
    return str(converting[-1].f_locals.get("op_name", "")) if converting else ""


def _plain(reason: str) -> str:
    """Without the expressions, types and node names that TVM prints into its messages."""
    text = messages.first_line(re.sub(r": *\n", ": ", reason, count=1), 100_000)  # a colon announces the cause
    text = re.sub(r"^Node \S* ", "the node ", text)
    while (shorter := _BRACKETS.sub("", text)) != text:
        text = shorter
    text = re.sub(r"^Check failed: .*?(is false)? ?: (?=\S)", "", text)
    text = re.sub(r"\s+However,.*", "", text)  # the rule has been stated; the particulars follow
    text = re.sub(r"'(\w+)'(?= object)|(?<=attribute )'(\w+)'", r"\1\2", text)  # names in TVM's code tell causes apart
    return " ".join(text.split()) or messages.first_line(reason)
