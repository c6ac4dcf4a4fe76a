"""Who is to hear of a failure, and at which stage it arises. Imports nothing heavy."""

from collections.abc import Collection
from dataclasses import dataclass

from corpus.findings import Specimen
from oracles.results.blame import EXPORT_OPTIMIZER, EXPORTER, ONNX, NamedCause
from oracles.results.failures import DEATHS, Symptom
from oracles.stages import Stage


@dataclass(frozen=True)
class Tracker:
    repository: str
    template: str = "plain"
    prefix: str = ""
    form: str = ""  # the tracker's own template, without which a link to a new issue may lose its text


_PYTORCH = Tracker("pytorch/pytorch", "pytorch", "[ONNX] ")
_ONNXSCRIPT = Tracker("microsoft/onnxscript")
_ONNXRUNTIME = Tracker("microsoft/onnxruntime", "onnxruntime")
# By the blamed project. A backend's optimizer goes with its backend.
_TRACKERS = {
    EXPORT_OPTIMIZER: _ONNXSCRIPT,
    "onnxruntime": _ONNXRUNTIME,
    "onnxruntime-cuda": _ONNXRUNTIME,
    "onnxruntime-webgpu": _ONNXRUNTIME,
    ONNX: Tracker("onnx/onnx", "onnx"),
    "reference": Tracker("onnx/onnx", "onnx"),
    "tensorrt-rtx": Tracker("NVIDIA/TensorRT-RTX", "tensorrt-rtx", "[BUG] ", "bug_report.md"),
    "tensorrt": Tracker("NVIDIA/TensorRT", "tensorrt"),
    "torch-mlir": Tracker("llvm/torch-mlir"),
    "tvm": Tracker("apache/tvm", prefix="[Bug] ", form="bug-report.md"),
    "openvino": Tracker("openvinotoolkit/openvino", prefix="[Bug]: "),
    "onnxslim": Tracker("inisis/OnnxSlim"),
    "onnxsim": Tracker("onnxsim/onnxsim"),
    "onnxoptimizer": Tracker("onnx/optimizer"),
    "graphsurgeon": Tracker("NVIDIA/TensorRT", prefix="[onnx-graphsurgeon] "),
    "float16": Tracker("microsoft/onnxconverter-common"),
    **dict.fromkeys(["ort-float16", "ort-transformers", "ort-quantize-dynamic", "ort-quantize-static"], _ONNXRUNTIME),
}


def tracker_of(specimen: Specimen, plugins: Collection[str] = ()) -> Tracker | None:
    """None where the blame is open, or falls on the user's own code. `plugins` are file names."""
    blame, backend = specimen.blame, specimen.failure.backend
    if blame.project != EXPORTER:
        return _TRACKERS.get(backend if blame.is_on(backend) else blame.project)
    files = [source.file for source in blame.translators]
    if not specimen.case.exporter or any(file in plugins for file in files):
        return None
    return _ONNXSCRIPT if files and files[0].startswith("onnxscript/") else _PYTORCH


def stage_of(specimen: Specimen) -> str:
    """Where it goes wrong, which may be long before it shows."""
    failure, project = specimen.failure, specimen.blame.project
    if failure.symptom == Symptom.SPECIALIZED:
        return "capture"
    if specimen.blame.fault:
        return specimen.blame.fault.stage
    is_in_a_definition = isinstance(specimen.blame.site, NamedCause)
    if project == ONNX and (is_in_a_definition or (failure.stage == Stage.CHECK and failure.symptom in DEATHS)):
        return Stage.CHECK
    if specimen.is_a_transforms or project == ONNX:  # its version converter, which an export may call by itself
        return Stage.TRANSFORM
    if project == EXPORT_OPTIMIZER:
        return "optimize"
    return Stage.EXPORT if project == EXPORTER else failure.stage
