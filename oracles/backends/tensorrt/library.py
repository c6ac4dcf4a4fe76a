"""Depth 1: parse and build on the real library."""

import ctypes
import functools
import re
import sys
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import onnx


class TensorRTError(RuntimeError):
    """TensorRT gave up on a model. The message is the first informative error."""


def _driver() -> Any:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def has_a_driver() -> bool:
    return _driver() is not None


def has_gpu() -> bool:
    """Ask the driver. This starts CUDA, which does not survive a fork."""
    driver, count = _driver(), ctypes.c_int(0)
    return (
        driver is not None
        and driver.cuInit(0) == 0
        and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        and count.value > 0
    )


def numpy_name(dtype: Any) -> str:
    names = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}
    names |= {"FP4": "float4_e2m1fn", "E8M0": "float8_e8m0fnu"}
    return names.get(dtype.name, dtype.name.lower())


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, name, name))


@functools.cache
def error_log(trt: Any) -> Any:
    """One logger for the process, since TensorRT goes on using the first that it is given."""

    class Log(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []
            self.bad_ends: list[str] = []  # of a profile, at which the engine would not run; these are only warnings

        def log(self, severity: Any, message: str) -> None:
            # With no driver, CUDA error 35 trails every real error.
            if int(severity) <= int(trt.ILogger.ERROR) and "cudaError 35" not in message:
                self.errors.append(message)
            elif "values are not self-consistent" in message:
                self.bad_ends.append(message)

    return Log()


def shorten(message: str) -> str:
    """The message on one line, without its places in NVIDIA's source or the layer's name."""
    message = re.sub(r"\s+In \S+ at \S+:\d+|\[\w+\.\w+:[^\]]*\]|\S+\.(?:cpp|h):\d+:?|Error Code \d+:", "", message)
    message = re.sub(r"ITensor::get\w+: |IBuilder::buildSerializedNetwork: ", "", message)
    message = re.sub(r"(?<=Error \()(?:\(Unnamed Layer\* \d+\) \[\w+\]|\S+): ", "", message)
    message = re.sub(r"\{ForeignNode\[.*?\]\}", "{ForeignNode}", message)
    return " ".join(message.split())


def create(trt: Any, name: str) -> Any:
    """A `Builder` or a `Runtime`. There is none to be had from a CUDA context that is spoiled or full."""
    log = error_log(trt)
    log.errors.clear()
    try:
        return getattr(trt, name)(log)
    except TypeError as error:
        if "nullptr" not in str(error):  # how the bindings report a constructor that returned null
            raise
        cause = shorten(log.errors[0]) if log.errors else "no reason given"
        raise TensorRTError(f"CUDA error: TensorRT cannot create a {name}: {cause}") from error


@functools.cache
def shared_builder(trt: Any) -> Any:
    """TensorRT unloads its kernels with its last builder, and takes seconds to load them again."""
    return create(trt, "Builder")


@functools.cache
def timing_cache(trt: Any) -> Any:
    """With it a layer's kernels are timed once, and a model that is built again gets the same ones."""
    return shared_builder(trt).create_builder_config().create_timing_cache(b"")


class Parsed:
    """A parsed model. It keeps the parser alive, which owns the network's weights."""

    def __init__(self, trt: Any, model: bytes, feeds: Mapping[str, np.ndarray]) -> None:
        self.trt, self.log = trt, error_log(trt)
        self.builder = shared_builder(trt)
        self.log.errors.clear()
        typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        self.network = self.builder.create_network(0 if typed is None else 1 << int(typed))
        self.parser = trt.OnnxParser(self.network, self.log)
        if not self.parser.parse(model):
            raise TensorRTError(self.parse_error())
        self.inputs = [self.network.get_input(i) for i in range(self.network.num_inputs)]
        self.outputs = [self.network.get_output(i) for i in range(self.network.num_outputs)]
        graph = onnx.load_from_string(model).graph
        # A graph may list an output twice. TensorRT hands outputs out by name, so it needs only one.
        named = {tensor.name: tensor for tensor in self.outputs}
        if all(info.name in named for info in graph.output):
            self.outputs = [named[info.name] for info in graph.output]
        # The parser may rename an input, but keeps their order.
        constants = {initializer.name for initializer in graph.initializer}
        self.input_names = [info.name for info in graph.input if info.name not in constants]
        given = [feeds[name] for name in self.input_names]
        with np.errstate(over="ignore"):
            self.feeds = {
                tensor.name: np.asarray(feed).astype(numpy_dtype(numpy_name(tensor.dtype)))
                for tensor, feed in zip(self.inputs, given, strict=True)
            }

    def parse_error(self) -> str:
        # The parser's own complaint is often a consequence of one that the core library logged before it.
        causes = [error for error in self.log.errors if "Error Code" in error.partition("\n")[0]]
        if not self.parser.num_errors:
            return self.first_error("the parser failed without a message")
        error = self.parser.get_error(0)
        text = causes[0] if causes else error.desc()
        if text == "false":
            text = f"{error.code().name} in {error.func()}"
        return shorten(f"{error.node_operator()}: {text}" if error.node_operator() else text)

    def first_error(self, default: str) -> str:
        return shorten(self.log.errors[0]) if self.log.errors else default

    def config(self, for_this_gpu: bool = False, ranges: Mapping[str, Any] | None = None) -> Any:
        config = self.builder.create_builder_config()
        config.clear_flag(self.trt.BuilderFlag.TF32)
        if hasattr(self.trt.BuilderFlag, "STRICT_NANS"):  # or else 0 * x may become 0
            config.set_flag(self.trt.BuilderFlag.STRICT_NANS)
        if not hasattr(self.trt, "ComputeCapability"):  # TensorRT-RTX has that, and times no kernels
            config.set_timing_cache(timing_cache(self.trt), ignore_mismatch=False)
        elif for_this_gpu:  # its default is a list of cards, which lacks some that work
            config.num_compute_capabilities = 1
            config.set_compute_capability(self.trt.ComputeCapability.CURRENT, 0)
        profile = self.builder.create_optimization_profile()
        for name, tensor in zip(self.input_names, self.inputs, strict=True):
            feed = self.feeds[tensor.name]
            if tensor.is_shape_tensor and feed.dtype.kind == "i" and feed.size:  # it takes no empty values
                profile.set_shape_input(tensor.name, *[feed.ravel().tolist()] * 3)
            if -1 in tuple(tensor.shape):
                profile.set_shape(tensor.name, *(ranges or {}).get(name, [feed.shape] * 3))
        config.add_optimization_profile(profile)
        return config

    def build(self, for_this_gpu: bool = False, ranges: Mapping[str, Any] | None = None) -> Any:
        """The serialized engine, for the least, usual and most shape of each input, or else for exactly its feed's."""
        self.log.errors.clear()
        self.log.bad_ends.clear()
        engine = self.builder.build_serialized_network(self.network, self.config(for_this_gpu, ranges))
        if engine is None:
            raise TensorRTError(self.first_error("the builder failed without a message"))
        if ranges and self.log.bad_ends:
            raise TensorRTError(shorten(self.log.bad_ends[0].partition(" Instruction:")[0]))
        return engine
