"""Depth 3 and ONNX Runtime's CUDA provider: what runs without a GPU, and then what needs one."""

import inspect
import re

import ml_dtypes
import numpy as np
import onnx.parser
import onnxruntime
import pytest

from oracles.backends.base import Refused, Unavailable
from oracles.backends.registry import BACKENDS
from oracles.backends.tensorrt import gpu
from oracles.backends.tensorrt.library import Parsed, TensorRTError, has_gpu
from oracles.results.failures import Depth

X = np.array([[1, -2, 0], [3, 4, -5]], np.float32)
BFLOAT16 = X.astype(ml_dtypes.bfloat16)
# TF32 keeps ten bits of each factor, and would lose the fraction.
FINE = np.full((64, 64), 1 + 2**-12, np.float32)

# A graph, its feeds and its output.
MODELS = {
    "static": ("(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }", {"x": X}, -X),
    "dynamic axis": ("(float[N, 3] x) => (float[3, N] y) { y = Transpose(x) }", {"x": X}, X.T),
    "shape input": (
        "(float[2, 3] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }",
        {"x": X, "s": np.array([3, 2])},
        X.reshape(3, 2),
    ),
    "data-dependent": ("(float[2, 3] x) => (int64[2, ?] y) { y = NonZero(x) }", {"x": X}, np.argwhere(X).T),
    "empty": ("(float[0, 3] x) => (float[0, 3] y) { y = Neg(x) }", {"x": X[:0]}, X[:0]),
    "0-d": ("(float x) => (float y) { y = Neg(x) }", {"x": X[0, 0, ...]}, np.array(-1, np.float32)),
    "bool": ("(bool[2, 3] x) => (bool[2, 3] y) { y = Not(x) }", {"x": X > 0}, X <= 0),
    "float16": (
        "(float16[2, 3] x) => (float16[2, 3] y) { y = Add(x, x) }",
        {"x": X.astype(np.float16)},
        (2 * X).astype(np.float16),
    ),
    "bfloat16": ("(bfloat16[2, 3] x) => (bfloat16[2, 3] y) { y = Add(x, x) }", {"x": BFLOAT16}, BFLOAT16 + BFLOAT16),
    "no TF32": (
        "(float[64, 64] x, float[64, 64] z) => (float[64, 64] y) { y = MatMul(x, z) }",
        {"x": FINE, "z": np.eye(64, dtype=np.float32)},
        FINE,
    ),
}
# TensorRT-RTX has no NonZero without its plugin.
MAY_BE_REFUSED = {("tensorrt-rtx", "data-dependent")}


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {graph}')


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tolist() == expected.tolist()


@pytest.fixture
def trt():
    pytest.importorskip("polygraphy")
    return pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def no_gpu():
    if has_gpu():
        pytest.skip("this machine has a GPU")


def parse(trt, name):
    graph, feeds, _ = MODELS[name]
    return Parsed(trt, model_of(graph).SerializeToString(), feeds)


@pytest.mark.parametrize("name", [name for name in MODELS if ("tensorrt-rtx", name) not in MAY_BE_REFUSED])
def test_the_engines_of_the_gpu_tests_build(trt, name):
    assert parse(trt, name).build().nbytes


def test_tf32_is_off(trt):
    assert not parse(trt, "static").config().get_flag(trt.BuilderFlag.TF32)


@pytest.mark.parametrize("name", MODELS)
def test_tensors_survive_as_bytes(name):
    pytest.importorskip("polygraphy")
    values = MODELS[name][2]
    assert_same(gpu.from_buffer(gpu.to_buffer(values), values.dtype.name), values)


def test_polygraphy_knows_the_dtypes_of_this_package(trt):
    gpu.polygraphy_runner(trt)
    from polygraphy.datatype import DataType

    dtypes = trt.bool, trt.uint8, trt.int64, trt.float16, trt.bfloat16
    assert [DataType.from_dtype(each, source_module="tensorrt").itemsize for each in dtypes] == [1, 1, 8, 2, 2]


def test_the_runner_and_the_bindings_have_what_is_called(trt):
    runner = gpu.polygraphy_runner(trt)
    from polygraphy.backend.trt.runner import _make_output_allocator

    assert "check_inputs" in inspect.signature(runner.infer).parameters
    assert "return_raw_buffers" in inspect.signature(runner.infer_impl).parameters
    source = inspect.getsource(runner)
    assert "self.output_allocator = _make_output_allocator()" in source
    allocator = _make_output_allocator()
    assert isinstance(allocator, trt.IOutputAllocator)
    assert allocator.buffers == {}
    inference = inspect.getsource(runner._infer_impl)
    called = set(re.findall(r"self\.context\.(\w+)\(", inference))
    assert "execute_async_v3" in called
    assert called <= set(dir(trt.IExecutionContext))
    assert hasattr(trt.ICudaEngine, "get_tensor_dtype")


@pytest.mark.usefixtures("no_gpu")
def test_with_no_gpu_an_engine_does_not_load_and_no_result_claims_one(trt):
    parsed = parse(trt, "static")
    with pytest.raises(TensorRTError):
        gpu.run_engine(parsed, parsed.build())
    graph, feeds, _ = MODELS["static"]
    backend = BACKENDS["tensorrt-rtx"]
    assert backend.probe().depth is backend.run(model_of(graph), feeds).depth is Depth.TRANSLATION


@pytest.mark.skipif("CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="a CUDA build")
def test_a_cpu_build_of_onnxruntime_does_not_pass_for_cuda():
    with pytest.raises(Unavailable, match="no CUDA provider"):
        BACKENDS["onnxruntime-cuda"].probe()


@pytest.fixture(params=["tensorrt", "tensorrt-rtx", "onnxruntime-cuda"])
def backend(request):
    if not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    try:
        installation = BACKENDS[request.param].probe()
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert installation.depth is Depth.GPU, installation.warning
    return BACKENDS[request.param]


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_on_the_gpu(backend, name):
    graph, feeds, expected = MODELS[name]
    try:
        result = backend.run(model_of(graph), feeds)
    except Refused as reason:
        if (backend.name, name) not in MAY_BE_REFUSED:
            raise
        pytest.skip(str(reason))
    assert result.depth is Depth.GPU
    assert_same(result.outputs[0].values, expected)


@pytest.mark.gpu
def test_a_script_runs_on_the_gpu(backend):
    graph, feeds, expected = MODELS["dynamic axis"]
    model, names = model_of(graph), {"np": np, "onnx": onnx, "__name__": "__main__"}
    exec(backend.script(model, feeds), names)
    assert_same(names["run"](model.SerializeToString(), feeds)[0], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["onnxruntime-cuda"], indirect=True)
def test_a_node_with_no_cuda_kernel_is_refused_and_not_run_on_the_cpu(backend):
    with pytest.raises(Refused):
        backend.run(model_of("(float[2, 2] x) => (float y) { y = Det(x) }"), {"x": X[:, :2].copy()})
