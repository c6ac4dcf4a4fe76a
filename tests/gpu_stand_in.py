"""A stand-in for a GPU: the driver, the CUDA runtime, and TensorRT's engine and context.

The parser, the builder and Polygraphy are real. Device memory is host memory, and `onnx.reference` does the
computing, so this shows that our calls fit together. It shows nothing of how a GPU behaves.
"""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from oracles.backends.tensorrt.library import numpy_dtype, numpy_name


class Cuda:
    """The functions of libcuda and libcudart that are called. Once `status` is an error, it sticks."""

    def __init__(self):
        self.memory, self.status, self.loaded = {}, 0, []

    def cuInit(self, flags):
        return 0

    def cuDeviceGetCount(self, count):
        count._obj.value = 1
        return 0

    def cudaMalloc(self, pointer, size):
        if size.value and not self.status:
            block = ctypes.create_string_buffer(size.value)
            pointer._obj.value = ctypes.addressof(block)
            self.memory[ctypes.addressof(block)] = block
        return self.status

    def cudaFree(self, pointer):
        if pointer.value:
            del self.memory[pointer.value]
        return self.status

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        if size.value:
            on_device = target if kind.value == 1 else source
            assert size.value <= len(self.memory[on_device.value])
            ctypes.memmove(target, source, size.value)
        return self.status

    def cudaStreamCreate(self, stream):
        stream._obj.value = 1
        return self.status

    def cudaStreamSynchronize(self, stream):
        return self.status

    cudaStreamDestroy = cudaStreamSynchronize


class Engine:
    def __init__(self, gpu, model, network):
        self.gpu, self.model = gpu, model
        inputs = [network.get_input(i) for i in range(network.num_inputs)]
        outputs = [network.get_output(i) for i in range(network.num_outputs)]
        self.inputs, self.outputs = [each.name for each in inputs], [each.name for each in outputs]
        self.dtypes = {each.name: each.dtype for each in inputs + outputs}
        self.shape_inputs = {each.name for each in inputs if each.is_shape_tensor}
        self.num_io_tensors = len(self.dtypes)

    def get_tensor_name(self, index):
        return [*self.dtypes][index]

    def get_tensor_mode(self, name):
        modes = self.gpu.trt.TensorIOMode
        return modes.INPUT if name in self.inputs else modes.OUTPUT

    def get_tensor_dtype(self, name):
        return self.dtypes[name]

    def get_tensor_format(self, name, profile):
        return self.gpu.trt.TensorFormat.LINEAR

    def is_shape_inference_io(self, name):
        return name in self.shape_inputs

    def create_execution_context(self):
        return Context(self)


class Context:
    active_optimization_profile = 0

    def __init__(self, engine):
        self.engine, self.shapes, self.addresses, self.allocators = engine, {}, {}, {}
        self.get_tensor_shape, self.get_tensor_address = self.shapes.get, self.addresses.get

    def set_input_shape(self, name, shape):
        self.shapes[name] = tuple(shape)
        return True

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return bool(address)

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator
        return True

    def execute_async_v3(self, stream):
        engine = self.engine
        if not engine.gpu.on_launch():
            return False
        feeds = {name: self._read(name) for name in engine.inputs}
        results = ReferenceEvaluator(engine.model).run(engine.outputs, feeds)
        for name, result in zip(engine.outputs, results, strict=True):
            data = np.asarray(result).astype(self._dtype(name)).tobytes()
            address = self.allocators[name].reallocate_output_async(name, None, len(data), 256, stream)
            if not address:
                return False
            ctypes.memmove(address, data, len(data))
            self.allocators[name].notify_shape(name, np.shape(result))
        return True

    def _dtype(self, name):
        return numpy_dtype(numpy_name(self.engine.dtypes[name]))

    def _read(self, name):
        address, shape, dtype = self.addresses[name], self.shapes[name], self._dtype(name)
        assert (address in self.engine.gpu.cuda.memory) != (name in self.engine.shape_inputs)
        data = ctypes.string_at(address, int(np.prod(shape)) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(shape)


def install(monkeypatch, trt, folder):
    """Returns the stand-in's state. A test may replace `on_launch`, which says whether the engine runs."""
    import polygraphy.cuda

    gpu = SimpleNamespace(trt=trt, cuda=Cuda(), engines={}, on_launch=lambda: True, model=None)
    real_library, real_parse, real_build = ctypes.CDLL, trt.OnnxParser.parse, trt.Builder.build_serialized_network

    def load_library(name, *args, **keywords):
        if not os.path.basename(name).startswith(("libcuda.", "libcudart.")):
            return real_library(name, *args, **keywords)
        gpu.cuda.loaded.append(name)
        return gpu.cuda

    def parse(parser, model):
        gpu.model = onnx.load_from_string(model)
        return real_parse(parser, model)

    def build(builder, network, config):
        plan = real_build(builder, network, config)
        if plan is not None:
            gpu.engines[plan] = Engine(gpu, gpu.model, network)
        return plan

    # As pip lays out CUDA 13's runtime.
    gpu.runtime = folder / "nvidia" / "cu13" / "lib" / "libcudart.so.13"
    gpu.runtime.parent.mkdir(parents=True)
    gpu.runtime.touch()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    monkeypatch.setattr(ctypes, "CDLL", load_library)
    monkeypatch.setattr(polygraphy.cuda.cuda, "G_CUDA", None)
    monkeypatch.setattr(trt.OnnxParser, "parse", parse)
    monkeypatch.setattr(trt.Builder, "build_serialized_network", build)
    monkeypatch.setattr(trt, "ComputeCapability", SimpleNamespace(CURRENT=trt.ComputeCapability.SM89))
    monkeypatch.setattr(trt, "ICudaEngine", Engine)
    monkeypatch.setattr(trt, "Runtime", lambda log: SimpleNamespace(deserialize_cuda_engine=gpu.engines.get))
    return gpu
