"""Runs a model in ONNX Runtime one node at a time, so that each value can be seen and changed.

Each node then rounds its result to the dtype that the model gives it. A whole session does not: on the CPU it computes
chains of float16 nodes in float32.
"""

import copy
import graphlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx import helper

from generators.origins import raise_if_ours
from oracles.backends.base import Failed
from oracles.backends.mixed_evaluator import Hook
from oracles.backends.onnxruntime import tidy_message
from oracles.backends.registry import FAST_WITNESS
from oracles.comparing import quantized_ops
from oracles.onnx_graphs import graphs, weights
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during


def plainly(node: onnx.NodeProto, run: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
    return run(*inputs)


@dataclass(frozen=True)
class Result:
    """One output of a node that depends on the values of the inputs."""

    node: onnx.NodeProto
    name: str
    floats: np.ndarray | None  # dequantized, if it is quantized to one fixed scale

    @property
    def size(self) -> int:
        return 0 if self.floats is None else self.floats.size


class Stepper:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self.constants = {
            tensor.name: _feedable(weights.to_array(tensor))
            for graph in graphs.all_graphs(self.model.graph)
            for tensor in graph.initializer
        }
        self._sessions: dict[bytes, ort.InferenceSession] = {}  # nodes that differ only in their names share one
        self._session_of: dict[tuple[str, ...], ort.InferenceSession] = {}  # by the outputs of a node

    def values(self, feeds: Feeds, hook: Hook = plainly) -> dict[str, Any]:
        """All of them, by name. The hook sees into the branches of an If, and not into loops. Raises `Failed`."""
        values = self.constants | dict(feeds)
        with during(Stage.RUN, FAST_WITNESS.name), np.errstate(all="ignore"):
            self._run_graph(self.model.graph, values, hook)
        return values

    def outputs(self, feeds: Feeds, hook: Hook = plainly) -> list[np.ndarray]:
        values = self.values(feeds, hook)
        return [values[output.name] for output in self.model.graph.output]

    def steps(self, feeds: Feeds, hook: Hook = plainly) -> list[Result]:
        """Those of the main graph, in order."""
        values, variable, found = self.values(feeds, hook), set(feeds), []
        for node in self.model.graph.node:
            if node.op_type not in ("Shape", "Size") and variable.intersection(graphs.names_read(node)):
                variable.update(filter(None, node.output))
                inputs = [values.get(name) for name in node.input]
                found += [
                    Result(node, name, quantized_ops.as_floats(node, inputs, values[name]))
                    for name in filter(None, node.output)
                ]
        return found

    def literals(self) -> dict[str, np.ndarray]:
        """The weights, and the tensors of Constant nodes."""
        nodes = (node for node in self.model.graph.node if node.op_type == "Constant")
        tensors = {node.output[0]: one.t for node in nodes for one in node.attribute if one.name == "value"}
        return self.constants | {name: weights.to_array(tensor) for name, tensor in tensors.items()}

    def _run_graph(self, graph: onnx.GraphProto, values: dict[str, Any], hook: Hook) -> None:
        for node in graph.node:
            if lacking := [name for name in node.input if name and name not in values]:
                raise Failed(f"nothing makes {lacking[0]!r}, which {node.op_type} reads")
            inputs = [values.get(name) for name in node.input]
            if node.op_type == "If":
                branch = graphs.attributes_of(node)["then_branch" if np.all(inputs[0]) else "else_branch"]
                self._run_graph(branch, values, hook)
                results: Sequence[Any] = [values[output.name] for output in branch.output]
            else:
                results = hook(node, partial(self._run_node, node, values), inputs)
            values.update(zip(filter(None, node.output), results, strict=True))

    def _run_node(self, node: onnx.NodeProto, outer: Mapping[str, Any], *inputs: Any) -> Sequence[Any]:
        feeds = {f"in {i}": one for i, one in enumerate(inputs) if one is not None}
        if any(graphs.subgraphs(node)):
            feeds |= {name: outer[name] for name in _read_from_outside(node) if name in outer}
        try:
            key = tuple(node.output)
            if key not in self._session_of:
                self._session_of[key] = self._session(node, feeds)
            results: Sequence[Any] = self._session_of[key].run(None, feeds)
        except Exception as error:
            raise_if_ours(error)
            raise Failed(f"{node.op_type} does not run by itself: {tidy_message(str(error))}") from error
        return results

    def _session(self, node: onnx.NodeProto, feeds: Mapping[str, Any]) -> ort.InferenceSession:
        inputs = [name and f"in {i}" for i, name in enumerate(node.input)]
        outputs = [name and f"out {i}" for i, name in enumerate(node.output)]
        lone = onnx.NodeProto(
            op_type=node.op_type, domain=node.domain, attribute=node.attribute, input=inputs, output=outputs
        )
        graph = helper.make_graph(
            [lone],
            "node",
            [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs if name],
        )
        version = max(self.model.ir_version, 4)
        data = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=version).SerializeToString()
        if data not in self._sessions:
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 4
            options.enable_cpu_mem_arena = False  # each of the many sessions would keep its largest result
            self._sessions[data] = ort.InferenceSession(data, options, ["CPUExecutionProvider"])
        return self._sessions[data]


def in_order(model: onnx.ModelProto) -> onnx.ModelProto:
    """With each node after those that it reads. ONNX Runtime's tools leave them unsorted, and it does not mind."""
    ordered = onnx.ModelProto()
    ordered.CopyFrom(model)
    for graph in reversed(list(graphs.all_graphs(ordered.graph))):
        makers = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
        needs = {
            position: {makers[name] for name in graphs.names_read(node) if name in makers} - {position}
            for position, node in enumerate(graph.node)
        }
        if any(needed > position for position, some in needs.items() for needed in some):
            with suppress(graphlib.CycleError):  # for the checker to report
                nodes = [copy.deepcopy(graph.node[i]) for i in graphlib.TopologicalSorter(needs).static_order()]
                graph.ClearField("node")
                graph.node.extend(nodes)
    return ordered


def _read_from_outside(node: onnx.NodeProto) -> set[str]:
    inner = [graph for body in graphs.subgraphs(node) for graph in graphs.all_graphs(body)]
    own = {value.name for graph in inner for value in (*graph.input, *graph.initializer)}
    return set(graphs.names_read(node)[len(node.input) :]) - own


def _feedable(array: np.ndarray) -> np.ndarray:
    """NumPy cannot hand over integers of fewer than 8 bits. DequantizeLinear makes the same of wider ones."""
    wider = {"int4": np.int8, "uint4": np.uint8, "int2": np.int8, "uint2": np.uint8}.get(array.dtype.name)
    return array.astype(wider) if wider else array


def _type_of(value: np.ndarray | list[np.ndarray]) -> onnx.TypeProto:
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
    # An empty sequence does not say what it is to hold.
    return helper.make_sequence_type_proto(_type_of(value[0] if value else np.zeros((), np.float32)))
