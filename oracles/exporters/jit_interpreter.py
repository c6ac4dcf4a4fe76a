"""Runs a TorchScript graph one node at a time, so that every value can be seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree as pytree

from generators.eager.aten_mode import is_special
from oracles.exporters.watching import call_theirs
from oracles.stages import under_test


@dataclass
class LoneNode:
    """A node as a function of its operands, and of what its blocks read from outside."""

    node: Any
    kind: str = ""  # of another op, to be called in its place

    @property
    def reads(self) -> list[Any]:
        return self._compiled[0]

    @property
    def writes(self) -> bool:
        return "(a!" in self.node.schema()

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        """Raises `StepFailed`."""
        function = self._compiled[1]
        with under_test(), torch.jit.optimized_execution(False):
            return list(call_theirs(function, *operands))

    @cached_property
    def _compiled(self) -> tuple[list[Any], Callable[..., Any]]:
        graph, reads = torch.Graph(), []

        def as_input(value: Any) -> Any:
            # A Python number in a trace is a special tensor, which Python cannot hand back.
            if value.node().kind() == "prim::Constant" and not isinstance(value.toIValue(), torch.Tensor | list):
                return graph.appendNode(graph.createClone(value.node(), as_input)).output()
            reads.append(value)
            return graph.addInput().setType(_without_sizes(value.type()))

        with under_test():
            if self.kind:
                node = graph.create(self.kind, list(map(as_input, self.node.inputs())))
            else:
                node = graph.createClone(self.node, as_input)
            graph.appendNode(node)
            results = graph.appendNode(graph.create("prim::TupleConstruct", list(node.outputs()))).output()
            graph.registerOutput(results.setType(torch.TupleType([one.type() for one in node.outputs()])))
            return reads, torch._C._create_function_from_graph("node", graph)


class Interpreter:
    """Its methods may raise `StepFailed`."""

    def __init__(self, graph: Any, inputs: Sequence[Any]) -> None:
        self._graph = graph
        self.values: dict[str, Any] = {}
        self._names: dict[int, str] = {}  # by which each tensor was last known
        self._versions: dict[str, int] = {}  # of each tensor when it got its name; views share their base's count
        self._writes: dict[int, Any] = {}  # the node that last wrote to each storage
        self._bind(by_name(graph.inputs(), inputs))

    def finish(self) -> list[Any]:
        for node in self._graph.nodes():
            self.step(LoneNode(node))
        return pytree.tree_leaves([self.values[value.debugName()] for value in self._graph.outputs()])

    def step(self, lone: LoneNode) -> None:
        if lone.node.kind() == "prim::Constant":
            results = [copied(lone.node.output().toIValue())]
        else:
            results = lone(self.operands(lone))
        if lone.writes and results and _is_plain(results[0]):
            self._writes[results[0].untyped_storage()._cdata] = lone.node
        self._bind(by_name(lone.node.outputs(), results))

    def operands(self, lone: LoneNode) -> list[Any]:
        return [self.values[value.debugName()] for value in lone.reads]

    def name_of(self, tensor: Any) -> str:
        return self._names.get(id(tensor), "")

    def last_write_to(self, name: str) -> Any:
        """The node, if one has written to this value's memory since it was made."""
        if name not in self._versions or self.values[name]._version == self._versions[name]:
            return None
        return self._writes.get(self.values[name].untyped_storage()._cdata)

    def _bind(self, values: dict[str, Any]) -> None:
        self.values |= values
        for name, value in values.items():
            if _is_plain(value):
                self._names[id(value)], self._versions[name] = name, value._version


def _is_plain(value: Any) -> bool:
    return torch.is_tensor(value) and not is_special(value)


def by_name(values: Any, contents: Sequence[Any]) -> dict[str, Any]:
    return {value.debugName(): one for value, one in zip(values, contents, strict=False)}


def copied(value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, value)


def _without_sizes(jit_type: Any) -> Any:
    return torch.TensorType.get() if jit_type.kind() == "TensorType" else jit_type
