"""What is installed here, and whether it gets a few known-good models right. Runs in a worker."""

import difflib
import importlib.metadata
import platform
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch

from generators.catalogue import catalogue, find_op, libraries, ops_left_out, pattern_names
from generators.onnx_ops.catalogue import opsets_by_name
from generators.program.program import PATTERN_PREFIX, Call, Leaf, Program, Ref
from generators.program.values import from_array
from oracles import messages
from oracles.backends.base import Backend, Failed, Refused, Unavailable
from oracles.backends.registry import BACKENDS
from oracles.cases import ALL_TRANSFORMS, BadInput, Step, program_case
from oracles.checks.compare import compare
from oracles.checks.tolerance import Spread
from oracles.exporters.registry import EXPORTERS
from oracles.pipeline.judging import judge
from oracles.results.failures import Depth
from oracles.results.installed import BackendInfo, ExporterInfo, Installation, Inventory, RewriterInfo
from oracles.stages import Stage, StepFailed, enter
from oracles.transforms.base import Rewriter
from oracles.transforms.registry import rewriter_for, rewriters

_X = np.array([[1, -2], [3, 4]], np.float32)
_KNOWN_GOOD = {
    "y = Add(x, x)": _X + _X,
    "t = Relu(x) y = MatMul(t, x)": np.maximum(_X, 0) @ _X,
    "t = Transpose(x) y = Sub(t, x)": _X.T - _X,
}
_PACKAGES = ("onnx", "onnxscript", "numpy", "onnx-export-fuzzer")


def inventory() -> Inventory:
    """Names and versions only; nothing is tried yet."""
    exporters = tuple(
        ExporterInfo(
            name=one.name,
            install="pip install --upgrade torch onnxscript",
            problem=one.absence(),
            cost=one.cost,
            is_torchs_default=one.is_torchs_default,
            opsets=tuple(one.opsets),
            converts_to=tuple(one.converts_to),
            default_opset=one.default_opset,
            can_skip_its_capture=one.can_skip_its_capture,
        )
        for one in EXPORTERS.values()
    )
    backends = tuple(
        BackendInfo(
            name=one.name,
            install=one.install,
            cost=one.cost,
            is_used_unasked=one.by_default,
            reruns_are_cheap=one.reruns_are_cheap,
        )
        for one in BACKENDS.values()
    )
    spellings = {name: entry.spellings for name, entry in catalogue().items()}
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    versions |= {name: version for name in _PACKAGES if (version := _version(name))}
    versions |= {name: str(library.__version__) for name, library in libraries.items()}
    if "site-packages" not in torch.__path__[0]:  # a source checkout keeps one version for months
        versions["torch commit"] = torch.version.git_version
    return Inventory(
        tuple(one for one in exporters if not one.problem),
        backends,
        versions,
        spellings,
        pattern_names(),
        onnx.defs.onnx_opset_version(),
        tuple(map(_described, rewriters())),
        ops_left_out(),
        opsets_by_name(),
        tuple(replace(one, install="use an earlier torch") for one in exporters if one.problem),
    )


def _described(rewriter: type[Rewriter]) -> RewriterInfo:
    package = rewriter.package
    problem = f"it needs {package}" if package and not _version(package) else ""
    install = f"pip install {package}"
    return RewriterInfo(name=rewriter.name, install=install, problem=problem, package=package, options=rewriter.options)


def catalogue_names(names: Sequence[str]) -> list[str]:
    return [find_op(name) or _find_pattern(name) or _no_such_op(name) for name in names]


def _find_pattern(name: str) -> str | None:
    return next((one for one in pattern_names() if one in (name, PATTERN_PREFIX + name)), None)


def transform_versions(steps: Sequence[Step]) -> dict[str, str]:
    """Of their packages. Raises `BadInput` for a wrong name or option, and for a package that is missing."""
    versions = {package: _version(package) for step in steps if (package := rewriter_for(step).package)}
    for package, version in versions.items():
        if not version:
            raise BadInput(f"a transform needs {package}. Install it with: pip install {package}")
    return versions


def _no_such_op(name: str) -> NoReturn:
    if problem := ops_left_out().get(name.rpartition(".")[2]):
        raise BadInput(f"the op {name} cannot run here: {problem}")
    close = difflib.get_close_matches(name.removeprefix("aten::"), catalogue(), 5)
    hint = f"did you mean {', '.join(close)}? " if close else ""
    raise BadInput(f"there is no op {name!r} in the catalogue: {hint}`fuzz ops` lists them all")


def prove_exporter(component: ExporterInfo) -> ExporterInfo:
    """It is usable if it gets any of the programs right: a bug in one op is a finding, not a broken installation."""
    exporter, problem = EXPORTERS[component.name], ""
    warning = "; ".join(filter(None, [exporter.try_shortcuts(), exporter.missing_insight()]))
    for name in ("abs", "neg", "relu"):
        call = Call(name, catalogue()[name].spellings[0], (Ref("x0"),), results=("v0",))
        program = Program((Leaf("x0", from_array(_X)),), (call,), ("v0",))
        failures = judge(program_case(program, component.name, component.opsets[-1]), (), quick=True).failures
        if not failures:
            found = Installation(str(torch.__version__), torch.__path__[0], Depth.CPU, warning)
            return replace(component, installation=found)
        problem = failures[0].message
    return replace(component, problem=f"it gets known-good programs wrong: {problem}")


def prove_backend(component: BackendInfo) -> BackendInfo:
    backend = BACKENDS[component.name]
    enter(Stage.RUN, backend.name)
    try:
        installation = backend.probe()
        problems = [_problem(backend, body, expected) for body, expected in _KNOWN_GOOD.items()]
    except Unavailable as error:
        return replace(component, problem=str(error))
    if wrong := [problem for problem in problems if problem]:
        return replace(component, problem=f"it gets a known-good model wrong: {wrong[0]}")
    return replace(component, installation=installation)


def prove_transform(component: RewriterInfo) -> RewriterInfo:
    """It is usable if it takes any of the known-good models."""
    if component.problem:
        return component
    enter(Stage.TRANSFORM, component.name)
    rewriter, problem = rewriter_for(Step(component.name, component.options[-1])), ""
    rewriter.example = lambda: {"x": _X}
    for body in _KNOWN_GOOD:
        try:
            rewriter.apply(_known_good(body), "")
        except (StepFailed, BadInput) as error:
            problem = messages.summarize(messages.root_cause(error))
            continue
        version = _version(component.package) if component.package else ""
        return replace(component, installation=Installation(version, "", Depth.CPU))
    return replace(component, problem=f"it fails on known-good models: {problem}")


def load_transforms(names: Sequence[str]) -> None:
    for rewriter in rewriters():
        if (rewriter.name in names or ALL_TRANSFORMS in names) and not _described(rewriter).problem:
            rewriter(rewriter.options[0]).load()


def _known_good(body: str) -> onnx.ModelProto:
    header = '<ir_version: 8, opset_import: ["": 17]> good (float[2, 2] x) => (float[2, 2] y)'
    return onnx.parser.parse_model(f"{header} {{ {body} }}")


def _problem(backend: Backend, body: str, expected: np.ndarray) -> str:
    try:
        result = backend.run(_known_good(body), {"x": _X})
    except (Refused, Failed) as error:
        return str(error)
    failure = compare([expected], result.outputs, Spread)
    return failure.message if failure else ""


def _version(package: str) -> str:
    if package == "onnxruntime":  # whose builds are distributions of several names
        return str(onnxruntime.__version__)
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""
