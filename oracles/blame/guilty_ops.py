"""Which ATen ops of a user's model a failure may come from, and how else each can be computed. Runs in a worker."""

import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from generators.origins import causes, raise_if_ours
from oracles.cases import Case
from oracles.pipeline.loaded_case import load_torch_model
from oracles.results.failures import Failure
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.source_lines import line_in_stack
from oracles.workarounds.cured_script import CURES_NAMES, LoadedCuredScript
from oracles.workarounds.cures import REWRITES, Rewrite, Rewritten

_MOST_OPS = 6  # each costs several exports
_MOST_NODES = 4  # of one op, to which a rewrite is offered
_TARGET = re.compile(r"target=torch\.ops\.([\w.]+)")  # as torch.fx prints a node


def ops_of(case: Case) -> set[str]:
    """Those that a rewrite can reach."""
    return {str(node.target) for node in _nodes(_exported(case)[0])}


def rewrites_for(case: Case, failure: Failure, piece: Collection[str], onnx_ops: Collection[str]) -> list[Rewritten]:
    """For the likeliest ops first, and the least invasive first.

    `piece` are the ATen ops, and `onnx_ops` the nodes, that fail by themselves.
    """
    subject, error = _exported(case)
    nodes = _nodes(subject)
    on_the_line = {node for node in nodes if failure.user_line and _line_of(node) == failure.user_line}
    there = {str(node.target) for node in on_the_line}
    if named := _named_in(error) if error else set():
        clues = [named, _decomposed_into(named, nodes)]
    else:
        makers = set() if error else _makers_of(subject, failure, onnx_ops)
        clues = [makers & there, makers, there.intersection(piece), set(piece), there]
    groups = _suspects(_distinct_ops(nodes), clues)
    nodes.sort(key=lambda node: node not in on_the_line)

    def applies(rewrite: Rewrite, op: str) -> bool:
        return any(_applies(rewrite, node) for node in [one for one in nodes if str(one.target) == op][:_MOST_NODES])

    with during(Stage.EAGER), subject.user.surroundings():
        return [Rewritten(way, op) for group in groups for way in REWRITES for op in group if applies(way, op)]


def _suspects(ops: Sequence[str], clues: Sequence[Collection[str]]) -> list[list[str]]:
    """In groups, by the best clue that points to them. With no clue, all the ops of a small model."""
    groups: list[list[str]] = []
    rest = list(ops)
    for clue in clues:
        group = [op for op in rest if op in clue]
        if group and sum(map(len, groups)) + len(group) <= _MOST_OPS:
            groups.append(group)
            rest = [op for op in rest if op not in clue]
    return groups or ([rest] if len(rest) <= _MOST_OPS else [])


def _exported(case: Case) -> tuple[LoadedCuredScript, StepFailed | None]:
    subject = load_torch_model(case)
    assert isinstance(subject, LoadedCuredScript)
    try:
        _ = subject.export
    except StepFailed as error:
        return subject, error
    return subject, None


def _nodes(subject: LoadedCuredScript) -> list[Node]:
    """Those that the exporter decomposes, and then those that it translates."""
    if (step := subject.decomposition) is None:
        return []
    decomposed = [node for node in _calls_in(step.before) if node.target in step.table]
    return decomposed + list(_calls_in(step.after) if step.after else ())


def _calls_in(root: Any) -> Iterator[Node]:
    for module in root.modules():
        for node in module.graph.nodes:
            is_an_op = isinstance(node.target, torch._ops.OpOverload)
            if is_an_op and _gives_tensors(node) and not any(map(keyword.iskeyword, str(node.target).split("."))):
                yield node


def _gives_tensors(node: Node) -> bool:
    return any(map(torch.is_tensor, torch.utils._pytree.tree_leaves(node.meta.get("val"))))


def _distinct_ops(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(str(node.target) for node in nodes))


def _line_of(node: Node) -> str:
    return line_in_stack(node.meta.get("stack_trace") or "")


def _named_in(error: BaseException) -> set[str]:
    """The op that was being translated."""
    found = (re.search(rf"node %\w+ : [^\n]*?{_TARGET.pattern}", str(one)) for one in causes(error))
    return {match[1] for match in found if match}


def _decomposed_into(ops: Collection[str], nodes: Sequence[Node]) -> set[str]:
    """The ops of the model itself that these have come out of."""
    parts = (node for node in nodes if str(node.target) in ops)
    sources = [source for node in parts for source in node.meta.get("from_node", ())]
    for source in sources:  # grows, with the sources of each
        sources.extend(source.from_node)
    return {source.target for source in sources}


def _makers_of(subject: LoadedCuredScript, failure: Failure, onnx_ops: Collection[str]) -> set[str]:
    """The ops that were translated into the ONNX nodes at fault."""
    words = {failure.node} if failure.node else {*onnx_ops, *re.findall(r"\w+", failure.message)}
    nodes = [node for node in subject.model.graph.node if node.op_type in words]
    notes = (entry.value for node in nodes for entry in node.metadata_props if entry.key.endswith("fx_node"))
    return {op for note in notes for op in _TARGET.findall(note)}


def _applies(rewrite: Rewrite, node: Node) -> bool:
    args, kwargs = node.args, node.kwargs
    try:
        return eval(rewrite.source, CURES_NAMES)(node) is not None
    except Exception as error:  # a rewrite may try the op on values that its kernel does not take
        raise_if_ours(error)
        return False
    finally:
        node.args, node.kwargs = args, kwargs
