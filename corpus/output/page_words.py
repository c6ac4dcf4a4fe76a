"""What the page says in the place of the names that the corpus stores."""

from collections.abc import Iterable

from corpus.findings import Finding, Status
from oracles.cases import Case
from oracles.results.blame import EXPORT_OPTIMIZER, EXPORTER, FILE, MODEL, ONNX, UNDETERMINED, ExportStage
from oracles.results.failures import Symptom
from oracles.stages import Stage

SYMPTOMS = {
    Symptom.CRASH: "Crash",
    Symptom.VALUE: "Wrong values",
    Symptom.SPECIALIZED: "Frozen to the example",
    Symptom.ACCEPTS_INVALID: "Invalid model accepted",
    Symptom.SHAPE: "Wrong shape",
    Symptom.DTYPE: "Wrong dtype",
    Symptom.TIMEOUT: "Hang",
    Symptom.RUNTIME_ERROR: "Fails to load or run",
    Symptom.INVALID_MODEL: "Invalid model",
    Symptom.EXPORT_ERROR: "Export fails",
    Symptom.TRANSFORM_ERROR: "Transform fails",
}
STATUSES = {
    Status.OPEN: "Open",
    Status.REGRESSED: "Back after a fix",
    Status.FILED: "Filed",
    Status.FIXED: "Fixed",
    Status.IGNORED: "Ignored",
    Status.DUPLICATE: "Duplicate",
    Status.PENDING: "Not yet confirmed",
}
_STAGES: dict[str, str] = {
    ExportStage.CAPTURE: "While PyTorch captures the program",
    ExportStage.DECOMPOSE: "While PyTorch rewrites the captured program",
    ExportStage.TRANSLATE: "While an op is translated to ONNX",
    ExportStage.OPTIMIZE: "While the exporter optimizes the model",
    ExportStage.FINISH: "While the exporter names and types the inputs and outputs",
    Stage.EXPORT: "During the export",
    Stage.TRANSFORM: "While a tool rewrites the exported model",
    Stage.CHECK: "In ONNX's checker",
    Stage.RUN: "When the model is loaded or run",
}
_NAMES = {
    "dynamo": "Dynamo exporter",
    "torchscript": "TorchScript exporter",
    EXPORTER: "The exporter that made the file",
    EXPORT_OPTIMIZER: "onnxscript's optimizer",
    ONNX: "ONNX",
    MODEL: "The model's own code",
    FILE: "The shipped file",
    UNDETERMINED: "Owner unknown",
    "reference": "ONNX's reference runtime",
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-cuda": "ONNX Runtime on CUDA",
    "onnxruntime-webgpu": "ONNX Runtime on WebGPU",
    "tensorrt": "TensorRT",
    "tensorrt-rtx": "TensorRT-RTX",
    "tvm": "TVM",
    "openvino": "OpenVINO",
}


def name(project: str) -> str:
    """Of an exporter, a backend or whatever else can be blamed. A plugin's or a transform's is its own."""
    if project not in _NAMES and project.endswith("-optimizer"):
        return f"{name(project.removesuffix('-optimizer'))}'s optimizer"
    return _NAMES.get(project, project)


def names(projects: Iterable[str | None]) -> dict[str, str]:
    return {project: name(project) for project in sorted(set(filter(None, projects)))}


def owner(finding: Finding) -> str:
    """The blamed project, with the two exporters told apart."""
    return finding.exporter if finding.blame == EXPORTER and finding.exporter else finding.blame


def route(case: Case) -> str:
    start = name(case.exporter) or "An ONNX file"
    return ", then ".join([f"{start} at opset {case.opset}", *map(str, case.steps)])


def stage(finding: Finding) -> str:
    return _STAGES.get(finding.stage or "", finding.stage or "")
