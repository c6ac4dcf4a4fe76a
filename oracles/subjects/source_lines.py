"""Leads from a failure back to the line of the user's script that caused it."""

import re
import traceback

import torch

from oracles import messages
from oracles.pipeline.loading import ScriptTrial, Trial
from oracles.results.failures import Failure, Symptom
from oracles.subjects.script import describe_line, line_in


def user_line(trial: Trial, failure: Failure) -> str:
    if not isinstance(trial, ScriptTrial):
        return ""
    if failure.symptom == Symptom.EXPORT_ERROR:
        return line_in(trial.path, trial.error) or _line_in_text(trial.path, "\n".join(_nodes_at_work(trial.error)))
    node_type = failure.node or _named_node(trial, failure.message)
    if not node_type:
        return ""
    notes = [
        entry.value for node in trial.model.graph.node if node.op_type == node_type for entry in node.metadata_props
    ]
    places = [t.origin for t in trial.exporter.translations(trial.request) if t.node == node_type] if not notes else []
    return _line_in_text(trial.path, "\n".join(notes + places))


def _named_node(trial: Trial, message: str) -> str:
    types = (node.op_type for node in trial.model.graph.node)
    return next((name for name in types if re.search(rf"\b{re.escape(name)}\b", message)), "")


def _nodes_at_work(error: BaseException | None) -> list[str]:
    """The exporters translate after the user's code has run, but each node remembers where it was made."""
    if error is None:
        return []
    places = []
    for frame, _ in traceback.walk_tb(error.__traceback__):
        node = frame.f_locals.get("node")
        if isinstance(node, torch.fx.Node):
            places.append(node.meta.get("stack_trace") or "")
        elif isinstance(node, torch.Node):
            places.append(node.sourceRange())
    return _nodes_at_work(error.__cause__) + places[::-1] + [str(messages.root_cause(error))]


def _line_in_text(path: str, text: str) -> str:
    # Python lists the innermost frame last, TorchScript first.
    python_style = re.search(rf'(?:File "{re.escape(path)}", line (\d+), in .*\n.*\n?)+', text)
    found = python_style or re.search(rf"{re.escape(path)}\((\d+)\)", text)
    return describe_line(path, int(found[1])) if found else ""
