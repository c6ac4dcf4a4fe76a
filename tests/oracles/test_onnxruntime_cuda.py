"""ONNX Runtime's CUDA provider, against a stand-in: real sessions on the CPU that claim to be on CUDA."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest

from oracles.backends import onnxruntime_cuda
from oracles.backends.base import Failed, Refused, Unavailable
from oracles.backends.onnxruntime import tidy_message
from oracles.backends.onnxruntime_cuda import CUDA, OnnxRuntimeCuda
from oracles.results.failures import Depth

CPU = "CPUExecutionProvider"
X = np.array([[1, -2], [3, 4]], np.float32)
# In the format of cuda_call.cc.
CUDA_ERROR = (
    "CUDA failure 700: an illegal memory access was encountered ; GPU=0 ; hostname=alices-box ; "
    "file=/src/cuda_execution_provider.cc ; line=446 ; expr=cudaStreamSynchronize(stream); "
)
ON_SHAPES = "s = Shape(x) t = Abs(s) y = Reshape(x, t)"
BRANCH = "b () => (float[?, ?] r) {{ {} }}"


def model_of(body):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[N, 2] x) => (float[?, ?] y) {{ {body} }}'
    )


def in_a_branch(body):
    branch = BRANCH.format(body.replace("y =", "r ="))
    return f"c = Constant<value = bool {{1}}>() y = If<then_branch = {branch}, else_branch = {branch}>(c)"


@pytest.fixture
def provider(monkeypatch):
    """What the stand-in does: whether it loads, the ops that it leaves to the CPU, and the error of each run."""
    state = SimpleNamespace(loads=True, on_cpu=set(), error="", complaint="", preloads=0)

    class Session(ort.InferenceSession):
        def __init__(self, model, options=None, providers=None, **keywords):
            super().__init__(model, options, [CPU], **keywords)

        def get_providers(self):
            return [CUDA, CPU] if state.loads and state.preloads else [CPU]

        def get_provider_graph_assignment_info(self):
            nodes = [node for part in super().get_provider_graph_assignment_info() for node in part.get_nodes()]
            return [
                SimpleNamespace(ep_name=CPU if node.op_type in state.on_cpu else CUDA, get_nodes=[node].copy)
                for node in nodes
            ]

        def run_with_ort_values(self, *args):
            if state.error:
                raise RuntimeError(state.error)
            return super().run_with_ort_values(*args)

    def preload_dlls():
        state.preloads += 1
        print(state.complaint)

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "preload_dlls", preload_dlls)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime_cuda, "has_gpu", lambda: True)
    return state


@pytest.mark.parametrize("body", [ON_SHAPES, in_a_branch(ON_SHAPES)])
def test_nodes_that_compute_on_shapes_may_run_on_the_cpu(provider, body):
    provider.on_cpu = {"Abs"}
    result = OnnxRuntimeCuda().run(model_of(body), {"x": X})
    assert result.depth is Depth.GPU
    assert result.outputs[0].values.tolist() == X.tolist()


@pytest.mark.parametrize("body", ["s = Shape(x) t = Abs(s) u = Abs(x) y = Reshape(u, t)", in_a_branch("y = Abs(x)")])
def test_a_node_that_computes_on_data_may_not_with_the_optimizer_or_without(provider, body):
    provider.on_cpu = {"Abs"}
    for optimize in (False, True):
        with pytest.raises(Refused, match=r"Abs: .* to the CPU"):
            OnnxRuntimeCuda().run(model_of(body), {"x": X}, optimize)


def test_a_provider_that_does_not_load_names_the_missing_library(provider):
    provider.loads, provider.complaint = False, "Failed to load libcublasLt.so.13: no such file"
    with pytest.raises(Unavailable, match="libcublasLt"):
        OnnxRuntimeCuda().probe()


def test_a_missing_gpu_is_named(provider, monkeypatch):
    monkeypatch.setattr(onnxruntime_cuda, "has_gpu", lambda: False)
    with pytest.raises(Unavailable, match="needs an NVIDIA GPU"):
        OnnxRuntimeCuda().probe()


def test_a_convolution_that_does_not_run_is_a_warning(provider):
    assert "cuDNN" not in OnnxRuntimeCuda().probe().warning
    provider.on_cpu = {"Conv"}
    assert "cuDNN" in OnnxRuntimeCuda().probe().warning


def test_a_cuda_error_is_a_failure_and_a_full_gpu_is_not(provider):
    backend, model = OnnxRuntimeCuda(), model_of("y = Abs(x)")
    backend.probe()
    provider.error = CUDA_ERROR
    with pytest.raises(Failed, match="illegal memory access") as raised:
        backend.run(model, {"x": X})
    assert raised.value.depth is Depth.GPU
    provider.error = "CUDA failure 2: out of memory"
    with pytest.raises(Refused):
        backend.run(model, {"x": X})
    assert backend.run(model, {"x": X}, optimize=True).outputs[0].values is None


def test_a_message_says_nothing_of_the_machine():
    expected = "CUDA failure 700: an illegal memory access was encountered ; expr=cudaStreamSynchronize(stream);"
    assert tidy_message(CUDA_ERROR) == expected


def test_a_script_runs_only_where_the_provider_loads(provider):
    model, names = model_of("y = Abs(x)"), {"onnx": onnx}
    source = OnnxRuntimeCuda().script(model, {"x": X})
    exec(source, names)
    assert names["run"](model.SerializeToString(), {"x": X})[0].tolist() == abs(X).tolist()
    provider.loads = False
    with pytest.raises(NotImplementedError):
        exec(source, names)
