"""The packages under test, and which of them holds the code that a finding is blamed on. Imports nothing heavy."""

import re
from dataclasses import dataclass

from corpus.findings import Finding
from oracles.cases import BadInput


@dataclass(frozen=True)
class Package:
    name: str  # as pip has it
    module: str
    projects: tuple[str, ...] = ()  # that are blamed; an exporter's functions go by their tracker
    is_of_the_export: bool = False
    heft: str = ""  # of a release that needs its own dependencies, which is never downloaded without asking


_ORT_TOOLS = ("ort-float16", "ort-transformers", "ort-quantize-dynamic", "ort-quantize-static")
PACKAGES = (
    Package("torch", "torch", is_of_the_export=True, heft="about 5 GB with CUDA, and 1 GB from an index of CPU builds"),
    Package("onnx", "onnx", ("onnx", "reference")),
    Package("onnxscript", "onnxscript", ("onnxscript-optimizer",), is_of_the_export=True),
    Package("onnx-ir", "onnx_ir", is_of_the_export=True),
    Package("numpy", "numpy"),
    Package("onnxruntime", "onnxruntime", ("onnxruntime", "onnxruntime-optimizer", *_ORT_TOOLS)),
    Package("onnxruntime-gpu", "onnxruntime", ("onnxruntime-cuda", "onnxruntime-cuda-optimizer")),
    Package("onnxruntime-ep-webgpu", "onnxruntime_ep_webgpu", ("onnxruntime-webgpu", "onnxruntime-webgpu-optimizer")),
    Package("tensorrt", "tensorrt", ("tensorrt",), heft="several GB"),
    Package("tensorrt-rtx", "tensorrt_rtx", ("tensorrt-rtx",), heft="some hundred MB, under NVIDIA's own licence"),
    Package("torch-mlir", "torch_mlir", ("torch-mlir",)),
    Package("apache-tvm", "tvm", ("tvm",)),
    Package("openvino", "openvino", ("openvino",)),
    Package("onnxslim", "onnxslim", ("onnxslim",)),
    Package("onnxsim", "onnxsim", ("onnxsim",)),
    Package("onnxoptimizer", "onnxoptimizer", ("onnxoptimizer",)),
    Package("onnx-graphsurgeon", "onnx_graphsurgeon", ("graphsurgeon",)),
    Package("onnxconverter-common", "onnxconverter_common", ("float16",)),
)
_BY_TRACKER = {"pytorch/pytorch": "torch", "microsoft/onnxscript": "onnxscript"}


def package_named(name: str) -> Package:
    for package in PACKAGES:
        if package.name == re.sub(r"[-_.]+", "-", name.lower()):
            return package
    raise BadInput(f"there is no package {name!r} under test: choose from {', '.join(one.name for one in PACKAGES)}")


def blamed_package(finding: Finding) -> Package | None:
    """None where the blame is open, or falls on the user's own code."""
    if finding.tracker in _BY_TRACKER:
        return package_named(_BY_TRACKER[finding.tracker])
    return next((package for package in PACKAGES if finding.blame in package.projects), None)
