"""ONNX Runtime's WebGPU provider. Without a GPU, its shaders run on a software Vulkan driver."""

import functools
import os
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort

from oracles.backends.base import TRIVIAL_MODEL, Failed, Refused, Result, Unavailable
from oracles.backends.onnxruntime_providers import OtherProvider
from oracles.results.failures import Depth
from oracles.results.installed import Installation
from oracles.results.outputs import Feeds

_ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
_SETUP = f"""\
import onnxruntime_ep_webgpu

os.environ.setdefault({_ALLOW_SOFTWARE!r}, "1")
ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
devices = [one for one in ort.get_ep_devices() if one.ep_name == "WebGpuExecutionProvider"][:1]
trial = ort.SessionOptions()  # without a driver, this script cannot tell
trial.add_provider_for_devices(devices, {{}})
ort.InferenceSession(onnx.parser.parse_model({TRIVIAL_MODEL!r}).SerializeToString(), trial, enable_fallback=0)
"""


class OnnxRuntimeWebGpu(OtherProvider):
    name = "onnxruntime-webgpu"
    provider, label = "WebGpuExecutionProvider", "WebGPU"
    install = "pip install onnxruntime-ep-webgpu, and a Vulkan driver: see docs/consumers.md"
    cost = 60.0
    reruns_are_cheap = True
    must_take_every_node = False  # it has few kernels for integers
    runs_shaders = True

    def probe(self) -> Installation:
        self._require_placement_info()
        try:
            self._run(onnx.parser.parse_model(TRIVIAL_MODEL), {"x": np.ones(2, np.float32)}, False, [])
        except (Refused, Failed) as error:
            raise Unavailable(
                f"its WebGPU provider does not work here: {str(error).rpartition('was false. ')[2]}"
            ) from error
        installation = super().probe()
        return replace(installation, version=f"{installation.version} with {self._device.ep_metadata['version']}")

    @functools.cached_property
    def _device(self) -> Any:
        try:
            import onnxruntime_ep_webgpu
        except ImportError as error:
            raise Unavailable("onnxruntime-ep-webgpu is not installed") from error
        os.environ.setdefault(_ALLOW_SOFTWARE, "1")
        ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
        device = next((one for one in ort.get_ep_devices() if one.ep_name == self.provider), None)
        if device is None:
            raise Unavailable("its WebGPU provider finds no device")
        return device

    def _run(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool, disabled: list[str]) -> Result:
        self.depth = Depth.GPU if self._device.device.type == ort.OrtHardwareDeviceType.GPU else Depth.CPU
        return super()._run(model, feeds, optimize, disabled)

    def _choose_providers(self, options: ort.SessionOptions) -> None:
        options.add_provider_for_devices([self._device], {})

    def _choice_of_providers(self) -> tuple[list[str], str]:
        return ["    options.add_provider_for_devices(devices, {})"], "enable_fallback=0"

    def script(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool = False) -> str:
        return f"{super().script(model, feeds, optimize)}\n\n{_SETUP}"
