"""Which exporters, transforms, backends and sources run the files that have changed."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from corpus.packages import PACKAGES

_BOTH = ("torchscript", "dynamo")


@dataclass(frozen=True)
class Scope:
    exporters: tuple[str, ...] = _BOTH
    transforms: tuple[str, ...] = ()
    backends: tuple[str, ...] = ("onnxruntime",)
    sources: tuple[str, ...] = ("torch",)


def _of_a_backend(name: str) -> Scope:
    return Scope(backends=(name,), sources=("torch", "onnx"))


_BACKENDS = ("onnxruntime-webgpu", "tensorrt", "tensorrt-rtx", "torch-mlir", "tvm", "openvino")
_TOOLS = ("onnxslim", "onnxsim", "onnxoptimizer", "graphsurgeon", "float16")
_FOLDERS = {project: f"{package.module}/" for package in PACKAGES for project in package.projects}
# The first that a path starts with counts.
_SCOPES = {
    "torch/onnx/_internal/torchscript_exporter/": Scope(("torchscript",)),
    "torch/csrc/jit/": Scope(("torchscript",)),
    **dict.fromkeys(
        [
            "torch/onnx/_internal/",
            "torch/export/",
            "torch/_export/",
            "torch/_decomp/",
            "torch/_refs/",
            "onnxscript/",
            "onnx_ir/",
        ],
        Scope(("dynamo",)),
    ),
    "onnxruntime/quantization/": Scope(transforms=("ort-quantize-dynamic", "ort-quantize-static")),
    "onnxruntime/transformers/": Scope(transforms=("ort-transformers", "ort-float16")),
    "onnxruntime/": _of_a_backend("onnxruntime"),
    "onnx/reference/": Scope((), backends=("onnxruntime", "reference"), sources=("onnx",)),
    "onnx/version_converter": Scope(transforms=("version-converter",)),
    "onnx/": _of_a_backend("onnxruntime"),
    **{_FOLDERS[name]: _of_a_backend(name) for name in _BACKENDS},
    **{_FOLDERS[name]: Scope(transforms=(name,)) for name in _TOOLS},
    "": Scope(),
}


def scope_of(paths: Iterable[str]) -> Scope:
    """A campaign is for transforms or for all else. Where both have changed, it is for all else."""
    scopes = [next(scope for start, scope in _SCOPES.items() if path.startswith(start)) for path in paths]
    scopes = [scope for scope in scopes if not scope.transforms] or scopes
    joined = ([name for scope in scopes for name in getattr(scope, part.name)] for part in fields(Scope))
    return Scope(*(tuple(dict.fromkeys(names)) for names in joined))


def transforms_left_out(paths: Iterable[str]) -> tuple[str, ...]:
    paths = list(paths)
    every = dict.fromkeys(name for path in paths for name in scope_of([path]).transforms)
    return tuple(name for name in every if name not in scope_of(paths).transforms)
