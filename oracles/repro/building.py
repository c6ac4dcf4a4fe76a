"""Puts a repro script together. Runs in a worker, since it may need the exported model."""

import re
from collections.abc import Sequence
from pathlib import Path

import onnx

from generators.eager.execution import Rejected
from generators.program.model import Program
from generators.program.render import render
from oracles.backends.registry import BACKENDS
from oracles.cases import BadInput, Case, Script
from oracles.exporters import registry
from oracles.exporters.base import ExportFailed
from oracles.pipeline.loading import Run, TorchTrial, Trial, open_trial
from oracles.remote import enter
from oracles.repro import endings, literals
from oracles.results.failures import OUTPUT_COUNT, Failure, Repro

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
_USERS_SCRIPT = """\
__name__ = "checked_model"  # keeps the script's own `__main__` block out
torch.manual_seed(0)

{text}

if not isinstance(model, torch.nn.Module):
    model = type("Model", (torch.nn.Module,), dict(forward=staticmethod(model)))()
model.eval()
inputs = tuple(inputs)
"""
_TO_NUMPY = """\
def to_numpy(tensor):
    tensor = torch.as_tensor(tensor).detach().clone()
    return tensor.float().numpy().astype("bfloat16") if tensor.dtype == torch.bfloat16 else tensor.numpy()
"""
_STANDARD_MODULES = ("base64", "faulthandler", "io", "os", "resource", "runpy", "sys", "traceback", "zlib")
_ALWAYS_USED = ("os", "sys", "traceback")
_LIBRARIES = {"np": "numpy as np", "onnx": "onnx", "onnx.parser": "onnx.parser", "torch": "torch"}
_LIBRARIES |= {"onnx.version_converter": "onnx.version_converter", "F": "torch.nn.functional as F"}


def build_repro(case: Case, failure: Failure, from_onnx: bool, plugins: Sequence[str], look_inside: bool) -> Repro:
    """`from_onnx` leaves PyTorch out of the script. Without `look_inside`, the backend never sees the model."""
    try:
        trial = open_trial(case, quick=True)
        model = None if failure.stage == "export" else trial.model
    except Rejected as reason:
        raise BadInput(f"its program is no longer valid: {reason}") from reason
    except ExportFailed as error:
        raise BadInput("its model no longer exports: bring it up to date with `fuzz replay`") from error
    needs_run = bool(failure.backend or failure.mismatch)
    run = next((run for run in trial.runs if run.index == failure.run), trial.runs[0]) if needs_run else None
    backend = ""
    if model and run and failure.backend:
        enter(failure.backend)
        backend = BACKENDS[failure.backend].script(
            model if look_inside else onnx.ModelProto(), run.feeds, failure.optimized
        )
    if isinstance(trial, TorchTrial) and not (from_onnx and model):
        definitions, values = _from_torch(case, trial, failure, run)
    else:
        definitions, values, plugins = "", _from_onnx(trial, failure, run), ()
    parts = [definitions, backend, values + endings.check(failure, backend)]
    script = _with_imports("\n\n\n".join(part.strip() for part in parts if part) + "\n", plugins)
    if model is None:
        return Repro(script, b"", "")
    nodes = tuple((one.op_type, tuple(filter(None, one.input)), tuple(one.output)) for one in model.graph.node)
    return Repro(script, literals.model_bytes(model), literals.model_text(model), nodes)


def _from_torch(case: Case, trial: TorchTrial, failure: Failure, run: Run | None) -> tuple[str, str]:
    subject = case.subject
    if isinstance(subject, Program):
        source = render(subject).partition("\n\n\n")[2]  # without its imports
    else:
        assert isinstance(subject, Script)
        source = _script_source(subject.path)
    definitions = [source, registry.script(trial.exporter, trial.request)]
    values = "" if failure.stage == "export" else "onnx_model = export()\n"
    if run is None:
        return "\n\n".join(definitions), values
    is_plain = isinstance(subject, Program) and "bfloat16" not in [
        array.dtype.name for array in (*run.feeds.values(), *(run.expected or ()))
    ]
    definitions += [] if is_plain else [_TO_NUMPY]
    to_numpy = "{}.numpy()" if is_plain else "to_numpy({})"
    given = f"more_inputs[{run.index - 1}]" if run.index else "inputs"
    if isinstance(subject, Program):
        flat, outputs = given, f"model(*{given})" + "[{}]" * (len(subject.outputs) > 1)
    else:
        values += 'kwargs = export_kwargs["kwargs"]\n' if "kwargs" in trial.request.options else "kwargs = {}\n"
        types = "(torch.Tensor, int, float)" if int in trial.exporter.input_types else "torch.Tensor"
        values += f"flat = [x for x in torch.utils._pytree.tree_leaves(({given}, kwargs)) if isinstance(x, {types})]\n"
        flat = "flat"
        outputs = f"[y for y in torch.utils._pytree.tree_leaves(model(*{given}, **kwargs)) if y is not None][{{}}]"
    if failure.backend:
        feeds = (f"{name!r}: {to_numpy.format(f'{flat}[{i}]')}" for name, i in trial.input_positions().items())
        values += f"feeds = {{{', '.join(feeds)}}}\n"
    if failure.mismatch and failure.kind != OUTPUT_COUNT:
        values += f"expected = {to_numpy.format(outputs.format(failure.mismatch.output))}\n"
    return "\n\n".join(definitions), values


def _script_source(path: str) -> str:
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    text = re.sub(r"^from __future__ import .*$", "", text, flags=re.MULTILINE)
    return _USERS_SCRIPT.format(text=text.strip())


def _from_onnx(trial: Trial, failure: Failure, run: Run | None) -> str:
    values = f"onnx_model = {literals.model_source(trial.model)}\n"
    if run is not None:
        feeds = (f"{name!r}: {literals.array_source(array)}" for name, array in run.feeds.items())
        values += f"feeds = {{{', '.join(feeds)}}}\n"
        if failure.mismatch and run.expected and failure.kind != OUTPUT_COUNT:
            values += f"expected = {literals.array_source(run.expected[failure.mismatch.output])}\n"
    return values


def _with_imports(body: str, plugins: Sequence[str]) -> str:
    def uses(module: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(module)}\.\w", body))

    if plugins:
        body = _PLUGINS.format(count=len(plugins), names=", ".join(plugins)) + "\n\n" + body
    imports = f"import {', '.join(name for name in _STANDARD_MODULES if uses(name) or name in _ALWAYS_USED)}\n"
    imports += "from math import inf, nan\n" * bool(re.search(r"\b(inf|nan)\b", body))
    telemetry = 'ORT_DISABLE_TELEMETRY="1"' + ', OPENVINO_TELEMETRY_OPTOUT="1"' * ("openvino" in body)
    libraries = f"import {', '.join(statement for name, statement in _LIBRARIES.items() if uses(name))}\n"
    # It goes inline into a report, so it is kept short.
    return f"{_PRELUDE.format(imports=imports, telemetry=telemetry)}{libraries}\n{body}".replace("\n\n\n", "\n\n")
