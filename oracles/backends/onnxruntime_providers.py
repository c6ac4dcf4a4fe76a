"""ONNX Runtime's providers other than the CPU's. What they do not take, it quietly runs on the CPU."""

from collections.abc import Collection, Iterator
from typing import ClassVar, NamedTuple

import onnx
import onnxruntime as ort

from oracles.backends.base import Failed, Refused, Result, Unavailable
from oracles.backends.onnxruntime import OnnxRuntime
from oracles.onnx_graphs import graphs
from oracles.results.outputs import Feeds


class Placement(NamedTuple):
    """The types of the nodes that compute on data."""

    taken: list[str]
    left_to_the_cpu: list[str]


def with_node_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """A session tells where it has put a node only by the node's name."""
    named = onnx.ModelProto()
    named.CopyFrom(model)
    nodes = [node for graph in graphs.all_graphs(named.graph) for node in graph.node]
    for number, node in enumerate(nodes):
        node.name = f"node_{number}"
    return named


def nodes_without_data(graph: onnx.GraphProto, outer_data: frozenset[str] = frozenset()) -> Iterator[str]:
    """The names of the nodes that compute only on shapes and constants. A provider leaves those to the CPU."""
    weights = {tensor.name for tensor in graph.initializer}
    data = set(outer_data) | ({value.name for value in graph.input} - weights)
    for node in graph.node:
        for subgraph in graphs.subgraphs(node):
            yield from nodes_without_data(subgraph, frozenset(data))
        if node.op_type in ("Shape", "Size") or data.isdisjoint(graphs.names_read(node)):
            yield node.name
        else:
            data.update(filter(None, node.output))


class OtherProvider(OnnxRuntime):
    provider: ClassVar[str]  # ONNX Runtime's name for it
    label: ClassVar[str]  # and people's
    must_take_every_node: ClassVar[bool] = True  # or else any one will do, for a model not to count as refused
    by_default = False
    has_the_optimizer_of = OnnxRuntime.name
    settings = (("session.record_ep_graph_assignment_info", "1"),)

    def passes_that_fire(self, model: onnx.ModelProto) -> Collection[str]:
        return ()

    def explain(self, model: onnx.ModelProto, feeds: Feeds) -> str:
        named = with_node_names(model)
        try:
            placement = self._placement(self._guarded(lambda: self._session(named, False, [])), named)
        except (Refused, Failed):
            return ""
        taken, left = (", ".join(types) or "none" for types in placement)
        return f"Nodes on the {self.label} provider: {taken}\nNodes left to the CPU: {left}"

    def _require_placement_info(self) -> None:
        if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
            raise Unavailable(f"onnxruntime {ort.__version__} is too old to tell which nodes run on the GPU")

    def _run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool, disabled: list[str]) -> Result:
        named = with_node_names(model)
        if optimize:  # a model that it refuses is refused with the optimizer too, or the CPU's bugs would be its own
            self._guarded(lambda: self._session(named, False, []))
        return super()._run(named, feeds, optimize, disabled)

    def _check_placement(self, session: ort.InferenceSession, model: bytes, optimize: bool) -> None:
        if self.provider not in session.get_providers():
            raise Unavailable(f"ONNX Runtime could not load its {self.label} provider and fell back to the CPU")
        if optimize:  # the plain model has passed, and no user would notice where a rewritten node runs
            return
        taken, left = self._placement(session, onnx.load_from_string(model))
        if left and (self.must_take_every_node or not taken):
            raise Refused(f"{left[0]}: the {self.label} provider leaves this node to the CPU", self.depth)

    def _placement(self, session: ort.InferenceSession, model: onnx.ModelProto) -> Placement:
        without_data, placement = set(nodes_without_data(model.graph)), Placement([], [])
        for part in session.get_provider_graph_assignment_info():
            types = placement.taken if part.ep_name == self.provider else placement.left_to_the_cpu
            types += (node.op_type for node in part.get_nodes() if node.name not in without_data)
        return placement
