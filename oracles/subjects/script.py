"""A user's script as a subject, with one line about what is wrong with a script that cannot be used."""

import re
import runpy
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from generators.eager.undefined import Watcher
from oracles.cases import BadInput
from oracles.exporters.base import ExportCall
from oracles.results.failures import Failure
from oracles.stages import Stage, during
from oracles.subjects import source_lines
from oracles.subjects.source_lines import users_code
from oracles.subjects.torch_model import LoadedTorchModel, TorchModel

_SET_BY_FLAGS = {"dynamo": "--exporter", "opset_version": "--opset"}


class LoadedScript(LoadedTorchModel):
    def __init__(self, path: str, call: ExportCall) -> None:
        self._path = path
        with during(Stage.EAGER):
            torch.manual_seed(0)
            super().__init__(read_script(path), call)
            watcher = Watcher()
            with self._users_model():
                self.expected = [self.compute(inputs, watcher) for inputs in self.inputs]
            self.undefined = watcher.verdict() or self._unrepeatable()
        if not self.expected[0]:
            raise BadInput("the model returns no tensor")

    def user_line(self, failure: Failure, error: BaseException | None) -> str:
        if error is not None:
            return source_lines.line_of_error(self._path, error)
        nodes = self.model.graph.node
        named = (node.op_type for node in nodes if re.search(rf"\b{re.escape(node.op_type)}\b", failure.message))
        node_type = failure.node or next(named, "")
        if not node_type:
            return ""
        stacks = [entry.value for node in nodes if node.op_type == node_type for entry in node.metadata_props]
        if not stacks:
            stacks = [one.origin for one in self.translations() if one.node == node_type]
        return source_lines.line_in_stacks(self._path, stacks)

    def _unrepeatable(self) -> str:
        """Uninitialized memory and hidden state show as a second run that differs from the first."""
        deterministic = torch._C._get_deterministic_algorithms()
        torch._C._set_deterministic_algorithms(True, warn_only=True)  # fills uninitialized memory with a marker
        try:
            with self._users_model():
                again = self.compute(self.inputs[0])
        finally:
            torch._C._set_deterministic_algorithms(deterministic)
        same = [array.tobytes() for array in again] == [array.tobytes() for array in self.expected[0]]
        return "" if same else "two eager runs differ: the model reads uninitialized memory or keeps state"

    def _users_model(self) -> AbstractContextManager[None]:
        return users_code(self._path, "in eager PyTorch, the model")


def read_script(path: str) -> TorchModel:
    folder = str(Path(path).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    with users_code(path, "the script"):
        names = runpy.run_path(path, run_name="checked_model")
    for name in ("model", "inputs"):
        if name not in names:
            raise BadInput(f"the script does not define `{name}`")
    model, inputs, more = names["model"], names["inputs"], names.get("more_inputs", [])
    if not callable(model) or isinstance(model, type):
        raise BadInput(f"`model` must be a module or a function, not {'a class' if callable(model) else _kind(model)}")
    if not isinstance(inputs, tuple | list):
        raise BadInput(f"`inputs` must be a tuple, not {_kind(inputs)}: write `inputs = (x,)`")
    if not isinstance(more, tuple | list) or any(
        not isinstance(one, tuple | list) or len(one) != len(inputs) for one in more
    ):
        raise BadInput(f"`more_inputs` must be a list of tuples of {len(inputs)}, like `inputs`")
    axes = _dynamic_axes(names.get("dynamic_axes") or {}, inputs)
    options = _export_options(names.get("export_kwargs") or {})
    if not any(key in options for key in ("dynamic_axes", "dynamic_shapes")):
        for other in more:
            _require_same_form(inputs, other, axes)
    if not isinstance(model, torch.nn.Module):
        model = type("Model", (torch.nn.Module,), {"forward": staticmethod(model)})()
    return TorchModel(model.eval(), [tuple(one) for one in (inputs, *more)], axes, options)


def _dynamic_axes(given: Any, inputs: Any) -> dict[int, list[int]]:
    def fits(position: Any, axes: Any) -> bool:
        if type(position) is not int or not 0 <= position < len(inputs) or not torch.is_tensor(inputs[position]):
            return False
        rank = inputs[position].ndim
        return isinstance(axes, list | tuple | dict) and all(type(a) is int and -rank <= a < rank for a in axes)

    if not isinstance(given, dict) or not all(fits(*item) for item in given.items()):
        raise BadInput(f"`dynamic_axes` must map positions in `inputs` to their axes, like {{0: [0]}}, not {given!r}")
    return {position: [axis % inputs[position].ndim for axis in axes] for position, axes in given.items()}


def _export_options(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise BadInput(f"`export_kwargs` must be a dict, not {_kind(given)}")
    known = set(torch.onnx.export.__kwdefaults__ or ())
    for key in given:
        if key in _SET_BY_FLAGS:
            raise BadInput(f"`export_kwargs` must not set {key!r}: use {_SET_BY_FLAGS[key]}")
        if key not in known:
            raise BadInput(f"`export_kwargs` has {key!r}, which is not an option of torch.onnx.export")
    return given


def _require_same_form(inputs: Any, other: Any, axes: Mapping[int, list[int]]) -> None:
    def form(position: int, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value if isinstance(value, int | float | str) else type(value)
        return value.dtype, ["any" if axis in axes.get(position, ()) else size for axis, size in enumerate(value.shape)]

    for position, (first, second) in enumerate(zip(inputs, other, strict=True)):
        if form(position, first) != form(position, second):
            both = f"{form(position, second)} against {form(position, first)}"
            raise BadInput(f"input {position} in `more_inputs` does not fit the export: {both}; see `dynamic_axes`")


def _kind(value: object) -> str:
    return f"a {type(value).__name__}"
