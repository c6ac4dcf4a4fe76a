"""Depth 3 on a stand-in for the GPU, and with the `gpu` mark on a real one, as is ONNX Runtime's CUDA provider."""

import inspect
import re
import sys

import ml_dtypes
import numpy as np
import onnx.parser
import onnxruntime
import pytest

from oracles.backends.base import Failed, Refused, ShapeRange, Unavailable
from oracles.backends.registry import BACKENDS
from oracles.backends.tensorrt import gpu
from oracles.backends.tensorrt.backend import TensorRT
from oracles.backends.tensorrt.library import Parsed, TensorRTError, error_log, has_gpu, shared_builder
from oracles.results.failures import Depth
from tests import gpu_stand_in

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
    "computed shape": (
        "(float[N, 3] x) => (float[?, ?] y) { t = Transpose(x) s = Shape(t) a = Abs(s) y = Reshape(x, a) }",
        {"x": X},
        X.reshape(3, 2),
    ),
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


def test_an_empty_shape_input_is_a_gap(trt):
    model = model_of("(float[1] x, int64[0] s) => (float y) { y = Reshape(x, s) }")
    with pytest.raises(Refused, match="shape input"):
        BACKENDS["tensorrt-rtx"].run(model, {"x": X[0, :1], "s": np.zeros(0, np.int64)})


def test_a_tensorrt_that_times_its_kernels_gets_one_cache(trt, monkeypatch):
    monkeypatch.delattr(trt, "ComputeCapability")
    caches = []
    monkeypatch.setattr(trt.IBuilderConfig, "set_timing_cache", lambda _, cache, ignore_mismatch: caches.append(cache))
    parse(trt, "static").config()
    parse(trt, "bool").config()
    assert caches[0] is caches[1]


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


@pytest.fixture
def stand_in(trt, monkeypatch, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the stand-in has the names of Linux's libraries")
    return gpu_stand_in.install(monkeypatch, trt, tmp_path)


@pytest.fixture
def rtx(stand_in):
    """A backend of its own, since a probe is remembered."""
    return TensorRT("tensorrt-rtx", "tensorrt_rtx", oldest=1, cost=1)


def run(backend, name="static"):
    graph, feeds, _ = MODELS[name]
    return backend.run(model_of(graph), feeds)


def null_constructor(trt, cause):
    def construct(log):
        log.log(trt.ILogger.ERROR, cause)
        raise TypeError("pybind11::init(): factory function returned nullptr")

    return construct


class TestOnTheStandIn:
    def test_pips_cuda_13_runtime_is_found(self, rtx, stand_in):
        assert rtx.probe().depth is Depth.GPU
        assert str(stand_in.runtime) in stand_in.cuda.loaded

    def test_new_values_need_no_new_engine_and_no_memory_is_left(self, rtx, stand_in):
        run(rtx)
        built = len(stand_in.engines)
        assert_same(rtx.run(model_of(MODELS["static"][0]), {"x": 2 * X}).outputs[0].values, -2 * X)
        assert (len(stand_in.engines), stand_in.cuda.memory) == (built, {})

    def test_only_what_narrowing_changes_has_no_verdict(self, rtx):
        model = model_of("(double[2] x, double[2] z) => (bool[2] y) { q = Div(x, z) y = Less(q, x) }")
        feeds = {"x": np.ones(2), "z": np.array([2.0, 3.0])}
        values, unknown = rtx.run(model, feeds).outputs[0].partial
        assert (values[0], unknown.tolist()) == (True, [False, True])
        assert rtx.run(model, feeds | {"z": np.array([2.0, 0.5])}).outputs[0].values.tolist() == [True, False]
        lost = rtx.run(model, feeds | {"x": np.full(2, 0.1)}).outputs[0]
        assert (lost.values, lost.partial) == (None, None)

    @pytest.mark.parametrize(
        ("logged", "status", "error", "words"),
        [
            ("", 700, Failed, "CUDA Error: 700$"),
            ("this is not supported", 700, Failed, "not supported; then CUDA Error: 700"),
            ("Myelin (a kernel does not launch)", 0, Failed, "does not launch"),
            ("this is not supported", 0, Refused, "not supported"),
            ("", 2, Refused, "out of memory"),
            ("Cuda Runtime (out of memory)", 0, Refused, "out of memory"),
        ],
    )
    def test_an_error_of_a_running_engine(self, rtx, stand_in, trt, logged, status, error, words):
        def launch():
            stand_in.cuda.status = status
            if logged:
                error_log(trt).log(trt.ILogger.ERROR, logged)
            return not logged

        rtx.probe()
        stand_in.on_launch = launch
        with pytest.raises(error, match=words) as raised:
            run(rtx)
        assert raised.value.depth is Depth.GPU
        if not status:
            assert stand_in.cuda.memory == {}

    @pytest.mark.parametrize("name", ["Builder", "Runtime"])
    def test_a_null_builder_or_runtime_is_a_failure_on_the_gpu(self, rtx, trt, monkeypatch, name):
        rtx.probe()
        shared_builder.cache_clear()
        monkeypatch.setattr(trt, name, null_constructor(trt, "an illegal memory access was encountered"))
        with pytest.raises(Failed, match="illegal memory access") as raised:
            run(rtx)
        assert raised.value.depth is Depth.GPU

    def test_a_wrong_call_of_ours_is_not_tensorrts_failure(self, rtx, trt, monkeypatch):
        rtx.probe()
        monkeypatch.setattr(trt, "Runtime", lambda: None)
        with pytest.raises(TypeError):
            run(rtx)

    def test_a_library_that_does_not_start_is_unavailable(self, rtx, trt, monkeypatch):
        shared_builder.cache_clear()
        monkeypatch.setattr(trt, "Builder", null_constructor(trt, "the driver is too old"))
        with pytest.raises(Unavailable, match="the driver is too old"):
            rtx.probe()

    def test_an_engine_is_built_for_the_card_that_is_there(self, stand_in, trt):
        config = parse(trt, "static").config(for_this_gpu=True)
        assert (config.num_compute_capabilities, config.get_compute_capability(0)) == (1, trt.ComputeCapability.CURRENT)

    def test_a_gpu_on_which_no_engine_runs_leaves_depth_2(self, rtx, stand_in):
        stand_in.cuda.status = 35
        assert "CUDA Error: 35" in rtx.probe().warning
        assert run(rtx).depth is Depth.TRANSLATION

    def test_packed_tensors_are_refused(self, rtx):
        graph = "(int4[4] x) => (float[4] y) <float s = {2}> { y = DequantizeLinear(x, s) }"
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {graph}')
        with pytest.raises(Refused, match="packed"):
            rtx.run(model, {"x": np.ones(4, ml_dtypes.int4)})


REAL = [pytest.param(name, marks=pytest.mark.gpu) for name in ("tensorrt", "tensorrt-rtx", "onnxruntime-cuda")]


@pytest.fixture(params=["stand-in", *REAL])
def backend(request):
    if request.param == "stand-in":
        return request.getfixturevalue("rtx")
    if not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    try:
        installation = BACKENDS[request.param].probe()
    except Unavailable as reason:
        pytest.skip(str(reason))
    assert installation.depth is Depth.GPU, installation.warning
    return BACKENDS[request.param]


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


def test_a_script_runs_on_the_gpu(backend):
    graph, feeds, expected = MODELS["dynamic axis"]
    model, names = model_of(graph), {"np": np, "onnx": onnx, "__name__": "__main__"}
    exec(backend.script(model, feeds), names)
    assert_same(names["run"](model.SerializeToString(), feeds)[0], expected)


def test_each_shape_of_a_range_runs(backend):
    ranged = backend.over(lambda: {"x": ShapeRange((1, 3), (2, 3), (4, 3))})
    for x in (X, X[:1], np.tile(X, (2, 1))):
        result = ranged.run(model_of(MODELS["dynamic axis"][0]), {"x": x})
        assert (result.depth, result.refused_range) == (Depth.GPU, "")
        assert_same(result.outputs[0].values, x.T)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["onnxruntime-cuda"], indirect=True)
def test_a_node_with_no_cuda_kernel_is_refused_and_not_run_on_the_cpu(backend):
    with pytest.raises(Refused):
        backend.run(model_of("(float[2, 2] x) => (float y) { y = Det(x) }"), {"x": X[:, :2].copy()})
