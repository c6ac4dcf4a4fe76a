"""ONNX Runtime's CUDA provider."""

import contextlib
import functools
import io
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

from oracles import messages
from oracles.backends.base import Failed, Refused, Result, Unavailable
from oracles.backends.onnxruntime import OnnxRuntime
from oracles.backends.tensorrt.library import has_gpu
from oracles.onnx_graphs import graphs
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds, Output

CUDA = "CUDAExecutionProvider"

_TRIAL = '<ir_version: 8, opset_import: ["": 17]> trial (float[1, 1, 2, 2] x) => (float[1, 1, ?, ?] y) {{ y = {} }}'

# A provider that does not load costs only a warning, and the model then runs on the CPU.
_REQUIRE_CUDA = f"""

ort.preload_dlls()
trial = onnx.parser.parse_model({_TRIAL.format("Neg(x)")!r})
if {CUDA!r} not in ort.InferenceSession(trial.SerializeToString(), providers=[{CUDA!r}]).get_providers():
    raise NotImplementedError("ONNX Runtime's CUDA provider does not load on this machine")
"""


def with_node_names(model: onnx.ModelProto) -> onnx.ModelProto:
    """A session tells where it has put a node only by the node's name."""
    named = onnx.ModelProto()
    named.CopyFrom(model)
    nodes = [node for graph in graphs.all_graphs(named.graph) for node in graph.node]
    for number, node in enumerate(nodes):
        node.name = f"node_{number}"
    return named


def nodes_without_data(graph: onnx.GraphProto, outer_data: frozenset[str] = frozenset()) -> Iterator[str]:
    """The names of the nodes that compute only on shapes and constants. The provider leaves those to the CPU."""
    weights = {tensor.name for tensor in graph.initializer}
    data = set(outer_data) | ({value.name for value in graph.input} - weights)
    for node in graph.node:
        for subgraph in graphs.subgraphs(node):
            yield from nodes_without_data(subgraph, frozenset(data))
        if node.op_type in ("Shape", "Size") or data.isdisjoint(graphs.names_read(node)):
            yield node.name
        else:
            data.update(filter(None, node.output))


def _preload_libraries() -> str:
    """The provider does not find pip's CUDA libraries by itself. Returns the first complaint, if there is one."""
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
    return messages.first_line(complaints.getvalue())


def _is_out_of_memory(message: str) -> bool:
    return any(words in message for words in ("out of memory", "Failed to allocate memory", "STATUS_ALLOC_FAILED"))


class OnnxRuntimeCuda(OnnxRuntime):
    name = "onnxruntime-cuda"
    # The two packages share their files, so removing one breaks the other.
    install = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
    cost = 30.0
    by_default = False
    depth = Depth.GPU
    providers = ((CUDA, {"use_tf32": "0"}),)
    settings = (("session.record_ep_graph_assignment_info", "1"),)

    def probe(self) -> Installation:
        return self._installation

    @functools.cached_property
    def _installation(self) -> Installation:
        if CUDA not in ort.get_available_providers():
            raise Unavailable("this build of onnxruntime has no CUDA provider")
        if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
            raise Unavailable(f"onnxruntime {ort.__version__} is too old to tell which nodes run on the GPU")
        if not has_gpu():
            raise Unavailable(f"{self.name} needs an NVIDIA GPU, and there is none")
        complaint = _preload_libraries()
        if problem := self._problem_with("Neg(x)"):
            raise Unavailable(f"its CUDA provider does not work here: {complaint or problem}")
        installation = super().probe()
        # cuDNN is loaded only when a node needs it, and without it each such node looks like a gap.
        if problem := self._problem_with("Conv(x, x)"):
            warnings = [installation.warning, f"the ops that need cuDNN do not run: {problem}"]
            return replace(installation, warning="; ".join(filter(None, warnings)))
        return installation

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return super().script(model, feeds, optimize) + _REQUIRE_CUDA

    def _problem_with(self, call: str) -> str:
        model = with_node_names(onnx.parser.parse_model(_TRIAL.format(call)))
        try:
            super()._run(model, {"x": np.ones((1, 1, 2, 2), np.float32)}, False, [])
        except (Refused, Failed, Unavailable) as error:
            return str(error)
        return ""

    def _run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool, disabled: list[str]) -> Result:
        self.probe()  # each process loads the libraries for itself
        try:
            return super()._run(with_node_names(model), feeds, optimize, disabled)
        except Failed as error:
            if not _is_out_of_memory(str(error)):
                raise
            # Others may be using the GPU too. A refusal of only the optimized model would count as a bug.
            if optimize:
                return Result([Output("", None) for _ in model.graph.output], self.depth, "the GPU is out of memory")
            raise Refused(f"out of memory: {error}", self.depth) from error

    def _check_placement(self, session: ort.InferenceSession, model: bytes, optimize: bool) -> None:
        if CUDA not in session.get_providers():
            raise Unavailable("ONNX Runtime could not load its CUDA provider and fell back to the CPU")
        if optimize:  # the plain model has passed, and no user would notice where a rewritten node runs
            return
        allowed = set(nodes_without_data(onnx.load_from_string(model).graph))
        for part in session.get_provider_graph_assignment_info():
            for node in part.get_nodes():
                if part.ep_name != CUDA and node.name not in allowed:
                    raise Refused(f"{node.op_type}: the CUDA provider leaves this node to the CPU", self.depth)
