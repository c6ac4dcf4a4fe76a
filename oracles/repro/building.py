"""Puts a repro script together. Runs in a worker, since it may need the exported model."""

import re
from collections.abc import Sequence

import onnx
import torch
from torch.utils import _pytree as pytree

from generators.eager.execution import Rejected
from generators.program.render import op_imports, render
from oracles.cases import BadInput, Case, Step
from oracles.checks import spec
from oracles.checks.tolerance import Spread
from oracles.exporters.base import Default
from oracles.onnx_graphs import literals, weights
from oracles.pipeline.backend_runs import backend_behind
from oracles.pipeline.loaded_case import LoadedCase, load, load_torch_model
from oracles.repro import endings, user_source
from oracles.results.failures import DEATHS, Failure, Flaw
from oracles.results.repro import Repro, Start
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.base import InputSet
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.subjects.script import LoadedScript
from oracles.subjects.torch_model import LoadedTorchModel
from oracles.transforms.base import Rewriter

_PRELUDE = """\
# Exits 1 while the bug is there (or dies by its signal), 0 once it is fixed, 2 if it could not run.
{imports}os.environ.update({telemetry})
sys.excepthook = lambda *error: (traceback.print_exception(*error), sys.exit(2))
"""
_PLUGINS = """\
if len(sys.argv) <= {count}:
    raise SystemError("give the paths of the plugins that this was found with: " + {names!r})
for plugin in sys.argv[1:]:
    globals().update((name, value) for name, value in runpy.run_path(plugin).items() if name[0] != "_")
"""
_TO_NUMPY = """\
def to_numpy(tensor):
    tensor = torch.as_tensor(tensor).detach().clone()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.float().numpy().astype("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()
"""
_STANDARD_MODULES = ("base64", "faulthandler", "io", "os", "runpy", "sys", "traceback", "zlib")
_ALWAYS_USED = ("os", "sys", "traceback")
_LIBRARIES = {"np": "numpy as np", "onnx": "onnx", "onnx.parser": "onnx.parser", "torch": "torch"}
_LIBRARIES |= {
    "onnx.version_converter": "onnx.version_converter",
    "F": "torch.nn.functional as F",
    "nn": "torch.nn as nn",
}


def build_repro(case: Case, failure: Failure, *, start: Start, plugins: Sequence[str], look_inside: bool) -> Repro:
    """Without `look_inside`, the backend never sees the model."""
    try:
        loaded = load(case)
        model = _whole(loaded.model) if failure.has_model else None
    except Rejected as reason:
        raise BadInput(f"its program is no longer valid: {reason}") from reason
    except StepFailed as error:
        raise BadInput("its model no longer exports: bring it up to date with `fuzz replay`") from error
    inputs = _inputs_of(loaded, failure) if failure.backend or failure.mismatch else None
    backend, is_quoted = "", False
    if model and inputs and failure.backend:
        runner = backend_behind(failure, model, inputs)
        is_quoted = runner.quotes_its_errors
        with during(Stage.RUN, failure.backend):
            shown = model if look_inside else onnx.ModelProto()
            backend = runner.script(shown, inputs.feeds, failure.optimized)
    if model and (start == Start.FINISHED_MODEL or not (case.exporter or case.steps)):
        definitions = ""
        values = f"onnx_model = {literals.model_source(model)}\n" + _literal_values(failure, inputs)
    else:
        source = _from_torch if case.exporter and start != Start.UNTRANSFORMED_MODEL else _from_file
        definitions, values = source(case, loaded, failure, inputs)
        values = f"onnx_model = export()\n{values}" if model else values
    is_masked = model and look_inside and _checker_stops_earlier(model, failure)
    ending = endings.ending_for_a_type(failure) if is_masked else endings.ending_for(failure, backend, is_quoted)
    parts = [definitions, backend, values + ending]
    if start != Start.SUBJECT or not case.exporter:  # a plugin matters only to the export
        plugins = ()
    script = _with_imports("\n\n\n".join(part.strip() for part in parts if part) + "\n", plugins)
    if loaded.before and start == Start.UNTRANSFORMED_MODEL:  # which is what its maintainers will want to load
        model = _whole(loaded.before.model)
    if model is None:
        return Repro(script, b"", "")
    nodes = tuple((one.op_type, tuple(filter(None, one.input)), tuple(one.output)) for one in model.graph.node)
    return Repro(script, literals.model_bytes(model), literals.model_text(model), nodes)


def _inputs_of(loaded: LoadedCase, failure: Failure) -> InputSet:
    """A vote on an ONNX model's outputs would meet its crash again, and that script needs only the feeds."""
    if failure.symptom in DEATHS and isinstance(loaded.subject, LoadedOnnxFile) and not loaded.before:
        return InputSet(0, loaded.subject.feeds, None, Spread)
    return loaded.inputs_of(failure)


def _whole(model: onnx.ModelProto) -> onnx.ModelProto:
    if not weights.fits_a_protobuf(model):
        raise BadInput("its model takes over 2 GiB, which no script can hold")
    return weights.embedded(model)


def _checker_stops_earlier(model: onnx.ModelProto, failure: Failure) -> bool:
    """Whether it rejects the model for another fault than the type that a node of the main graph does not allow."""
    if failure.kind != Flaw.TYPE_NOT_ALLOWED or all(node.op_type != failure.node for node in model.graph.node):
        return False
    with during(Stage.CHECK):
        first = spec.check_fully(model)
    return first is not None and "unsupported type" not in first.details


def _from_torch(case: Case, loaded: LoadedCase, failure: Failure, inputs: InputSet | None) -> tuple[str, str]:
    """Definitions that end in `export()`, and the lines that set `feeds` and `expected`."""
    subject, program = load_torch_model(case), case.subject.program
    if isinstance(subject, LoadedScript):
        source = user_source.model_source(subject.script, subject.user)
    else:
        source = render(case.program).partition("\n\n\n")[2]
    definitions = [source, with_steps(subject.exporter.script(subject.request), loaded.rewriters)]
    if inputs is None:
        return "\n\n".join(definitions), ""
    dtypes = [array.dtype.name for array in (*inputs.feeds.values(), *(inputs.expected or ()))]
    values, to_numpy = "", "{}.detach().numpy()" if program and program.layers else "{}.numpy()"
    if not program or "bfloat16" in dtypes or subject.has_complex_ends():
        definitions.append(_TO_NUMPY)
        to_numpy = "to_numpy({})"
    if program:
        flat = f"more_inputs[{inputs.index - 1}]" if inputs.index else "inputs"
        outputs = f"model(*{flat})[{{}}]" if len(program.outputs) > 1 else f"model(*{flat})"
    else:
        values, flat = _users_inputs(subject, inputs.index), "leaves"
        eager = "model.module()" if subject.request.program else "model"
        outputs = f"[y for y in torch.utils._pytree.tree_leaves({eager}(*args, **kwargs)) if y is not None][{{}}]"
    if failure.backend:
        feeds = (
            f"{name!r}: {literals.array_source(inputs.feeds[name])}"
            if isinstance(feed, Default) or not torch.is_tensor(pytree.tree_leaves(subject.inputs[0])[feed])
            else f"{name!r}: {to_numpy.format(f'{flat}[{feed}]')}"
            for name, feed in subject.graph_feeds(loaded.model).items()
        )
        values += f"feeds = {{{', '.join(feeds)}}}\n"
    if failure.mismatch and failure.kind != Flaw.OUTPUT_COUNT:
        values += f"expected = {to_numpy.format(outputs.format(failure.mismatch.output))}\n"
    return "\n\n".join(definitions), values


def _users_inputs(subject: LoadedTorchModel, run: int) -> str:
    """Lines that set `leaves`, `args` and `kwargs` to one set of inputs."""
    args, kwargs = subject.request.arguments(subject.inputs[run])
    example = f"(inputs[:{len(args)}], {'kwargs' if kwargs else '{}'})"
    lines = [f"leaves, structure = torch.utils._pytree.tree_flatten({example})"]
    for position, leaf in enumerate(pytree.tree_leaves(subject.inputs[run]) if run else ()):
        if isinstance(leaf, torch.Tensor | int | float):
            lines.append(f"leaves[{position}] = {user_source.value_source(leaf)}")
    lines.append("args, kwargs = torch.utils._pytree.tree_unflatten(leaves, structure)")
    lines.append("torch.backends.mha.set_fastpath_enabled(False)  # it gives zeros at padded positions")
    return "\n".join(lines) + "\n"


def _from_file(case: Case, loaded: LoadedCase, failure: Failure, inputs: InputSet | None) -> tuple[str, str]:
    given = loaded.before or loaded
    original = f"def export():\n    return {literals.model_source(_whole(given.model))}\n"
    return with_steps(original, loaded.rewriters[len(given.rewriters) :]), _literal_values(failure, inputs)


def with_steps(source: str, rewriters: Sequence[tuple[Step, Rewriter]]) -> str:
    """Given source that defines `export()`, source in which that also takes the model through the steps."""
    if not rewriters:
        return source
    parts, result = [source.replace("def export()", "def original()")], "original()"
    for number, (step, rewriter) in enumerate(rewriters, 1):
        parts.append(rewriter.script(step.skip).replace("def transform(", f"def transform_{number}("))
        result = f"transform_{number}({result})"
    return "\n\n".join([*parts, f"def export():\n    return {result}\n"])


def _literal_values(failure: Failure, inputs: InputSet | None) -> str:
    if inputs is None:
        return ""
    feeds = (f"{name!r}: {literals.array_source(array)}" for name, array in inputs.feeds.items())
    values = f"feeds = {{{', '.join(feeds)}}}\n"
    if failure.mismatch and inputs.expected and failure.kind != Flaw.OUTPUT_COUNT:
        values += f"expected = {literals.array_source(inputs.expected[failure.mismatch.output])}\n"
    return values


def _with_imports(body: str, plugins: Sequence[str]) -> str:
    def uses(module: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(module)}\.\w", body))

    if plugins:
        body = _PLUGINS.format(count=len(plugins), names=", ".join(plugins)) + "\n\n" + body
    imports = f"import {', '.join(name for name in _STANDARD_MODULES if uses(name) or name in _ALWAYS_USED)}\n"
    if re.search(r"\b(inf|nan)\b", body):
        imports += "from math import inf, nan\n"
    telemetry = 'ORT_DISABLE_TELEMETRY="1"'
    if "openvino" in body:
        telemetry += ', OPENVINO_TELEMETRY_OPTOUT="1"'
    libraries = f"import {', '.join(statement for name, statement in _LIBRARIES.items() if uses(name))}\n"
    libraries += op_imports(body)
    # It goes inline into a report, so it is kept short.
    return f"{_PRELUDE.format(imports=imports, telemetry=telemetry)}{libraries}\n{body}".replace("\n\n\n", "\n\n")
