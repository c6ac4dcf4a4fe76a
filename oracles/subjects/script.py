"""A user's script as a subject, with one line about what is wrong with a script that cannot be used."""

import re
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from generators.eager.undefined import Guarded
from oracles.cases import BadInput
from oracles.checks.tolerance import OpenElements, Spread, changed_elements
from oracles.exporters.base import ExportCall, Inputs
from oracles.exporters.freezing import Freeze
from oracles.results.failures import Failure, Symptom
from oracles.stages import Stage, during
from oracles.subjects import source_lines
from oracles.subjects.source_lines import users_code
from oracles.subjects.torch_model import LoadedTorchModel, Mode, TorchModel

_UNREPEATABLE = "two eager runs differ: the model reads uninitialized memory or keeps state"
_SET_BY_FLAGS = {"dynamo": "--exporter", "opset_version": "--opset"}


class LoadedScript(LoadedTorchModel):
    def __init__(self, path: str, call: ExportCall) -> None:
        self._path = path
        with during(Stage.EAGER):
            torch.manual_seed(0)
            super().__init__(read_script(path), call)
            with self._users_model():
                self.expected = [self.compute(inputs, Guarded()) for inputs in self.inputs]
        if not self.expected[0]:
            raise BadInput("the model returns no tensor")

    def user_line(self, failure: Failure, error: BaseException | None) -> str:
        if failure.symptom == Symptom.SPECIALIZED:
            return ""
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

    def compute(self, inputs: Inputs, mode: Mode | None = None) -> list[np.ndarray]:
        with _plain_eager():
            return super().compute(inputs, mode)

    def _find_freeze(self, inputs: Inputs, expected: Sequence[np.ndarray]) -> Freeze | None:
        with _plain_eager():
            return self.export.freeze(inputs, expected)

    def _measure_spread(self, run: int) -> Spread:
        """Uninitialized memory and hidden state show as a second run that differs from the first."""
        deterministic = torch._C._get_deterministic_algorithms()
        torch._C._set_deterministic_algorithms(True, warn_only=True)  # fills uninitialized memory with a marker
        try:
            with self._users_model():
                again = self.compute(self.inputs[run], Guarded())
        finally:
            torch._C._set_deterministic_algorithms(deterministic)
        masks = changed_elements(self.expected[run], [again]) if len(again) == len(self.expected[run]) else ()
        spread = super()._measure_spread(run)
        return replace(spread, open=[*spread.open, OpenElements(_UNREPEATABLE, masks)])

    def _users_model(self) -> AbstractContextManager[None]:
        return users_code(self._path, "in eager PyTorch, the model")


@contextmanager
def _plain_eager() -> Iterator[None]:
    """Nothing is compiled, and attention takes no fast path: that one gives zeros at padded positions."""
    is_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(is_fast)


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
