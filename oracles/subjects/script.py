"""A user's torch model as a subject."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import onnx
import torch

from generators.eager.execution import Rejected
from generators.eager.undefined import Guarded
from generators.inputs.space import InputSpace
from generators.origins import raise_if_ours
from generators.program.values import is_float
from oracles import messages
from oracles.cases import BadInput, Script
from oracles.checks import torch_rounding
from oracles.checks.tolerance import OpenElements, Spread, changed_elements
from oracles.exporters.base import Export, ExportCall, Feed, Inputs
from oracles.exporters.freezing import Freeze
from oracles.results.blame import Translation
from oracles.results.failures import Failure, Symptom
from oracles.stages import Stage, during
from oracles.subjects import source_lines, torch_inputs
from oracles.subjects.base import InputSet
from oracles.subjects.source_lines import users_code
from oracles.subjects.torch_model import LoadedTorchModel, Mode
from oracles.subjects.user_model import UserModel, plain_eager, read_user_model

_UNREPEATABLE = "two eager runs differ: the model reads uninitialized memory or keeps state"


class LoadedScript(LoadedTorchModel):
    def __init__(self, script: Script, call: ExportCall, user: UserModel | None = None) -> None:
        self.script, self._path, self.user = script, script.script, user or read_user_model(script)
        self._is_searched = False  # whether its last inputs are a search's, and the only ones to be judged
        super().__init__(self.user.model, call)
        with during(Stage.EAGER), users_code(self._path, "in eager PyTorch, the model"):
            self.expected = [self.compute(inputs, Guarded()) for inputs in self.inputs]
        if not self.expected[0]:
            raise BadInput("the model returns no tensor")

    @property
    def own_module(self) -> torch.nn.Module:
        return self.user.own_module

    def input_space(self) -> InputSpace:
        with during(Stage.EAGER), self.running():
            return torch_inputs.with_edges(self.space_without_export(), self.user, self.export)

    def space_without_export(self) -> InputSpace:
        with during(Stage.EAGER), self.running():
            return torch_inputs.input_space(self.user, self.compute)

    def input_positions(self, model: onnx.ModelProto) -> dict[str, int]:
        leaves: list[Feed] = list(self.user.model.leaf_names)
        return {
            name: leaves.index(feed)
            for name, feed in self.graph_feeds(model).items()
            if isinstance(feed, int) and feed in leaves
        }

    def on(self, arrays: Sequence[np.ndarray]) -> "LoadedScript":
        inputs = torch_inputs.like(self.inputs[0], arrays)
        try:
            with during(Stage.EAGER):
                expected = self.compute(inputs, Guarded())
        except Exception as error:
            raise_if_ours(error, but_for_objections=True)
            raise Rejected(messages.summarize(error)) from error
        if _has_nan(expected) and not _has_nan(self.expected[0]):
            raise Rejected("the model itself gives NaN")
        other = copy.copy(self)
        other.inputs, other.expected = [*self.inputs, inputs], [*self.expected, expected]
        other._spreads, other._freezes, other._is_searched = {}, {}, True
        return other

    def input_sets(self, model: onnx.ModelProto) -> list[InputSet]:
        sets = super().input_sets(model)
        sets = [replace(sets[-1], label="")] if self._is_searched else sets
        return [replace(one, narrow_spread=cache(partial(self._narrow_spread, one.index))) for one in sets]

    def user_line(self, failure: Failure, error: BaseException | None) -> str:
        if failure.symptom == Symptom.SPECIALIZED:
            return ""
        if error is not None:
            return source_lines.line_of_error(error)
        nodes = self.model.graph.node
        named = (node.op_type for node in nodes if re.search(rf"\b{re.escape(node.op_type)}\b", failure.message))
        node_type = failure.node or next(named, "")
        if not node_type:
            return ""
        stacks = [entry.value for node in nodes if node.op_type == node_type for entry in node.metadata_props]
        if not stacks:
            stacks = [one.origin for one in self.translations() if one.node == node_type]
        lines = set(filter(None, map(source_lines.line_in_stack, stacks)))
        return lines.pop() if len(lines) == 1 else ""  # of several, any one may be innocent

    def line_of_node(self, node: onnx.NodeProto) -> str:
        stacks = [entry.value for entry in node.metadata_props] or [self._node_stacks.get(node.name, "")]
        return next(filter(None, map(source_lines.line_in_stack, stacks)), "")

    @cached_property
    def _node_stacks(self) -> dict[str, str]:
        with during(Stage.EXPORT), self.user.surroundings():
            return self.exporter.node_stacks(self.request)

    def user_module(self, failure: Failure) -> str:
        with during(Stage.EAGER):
            run = partial(self.compute, self.inputs[failure.run])
            return source_lines.module_running(failure.user_line, self.own_module, run)

    def surroundings(self) -> Mode:
        return self.user.surroundings()

    def line_in(self, stack: str) -> str:
        return source_lines.line_in_stack(stack)

    def translations(self) -> list[Translation]:
        with self.user.surroundings():
            return super().translations()

    def compute(self, inputs: Inputs, mode: Mode | None = None) -> list[np.ndarray]:
        with self.running():
            return super().compute(inputs, mode)

    def _export(self) -> Export:
        with self.user.surroundings():
            return super()._export()

    def _find_freeze(self, run: int, inputs: Inputs) -> Freeze | None:
        export = self.export
        with self.running():
            return export.freeze(inputs, self.expected[run])

    def _narrow_spread(self, run: int) -> Spread:
        with during(Stage.EAGER):
            return torch_rounding.narrow_spread(partial(self.compute, self.inputs[run]), self.expected[run])

    def _measure_spread(self, run: int) -> Spread:
        """Uninitialized memory and hidden state show as a second run that differs from the first."""
        deterministic = torch._C._get_deterministic_algorithms()
        torch._C._set_deterministic_algorithms(True, warn_only=True)  # fills uninitialized memory with a marker
        try:
            with users_code(self._path, "in eager PyTorch, the model"):
                again = self.compute(self.inputs[run], Guarded())
        finally:
            torch._C._set_deterministic_algorithms(deterministic)
        masks = changed_elements(self.expected[run], [again]) if len(again) == len(self.expected[run]) else ()
        spread = super()._measure_spread(run)
        return replace(spread, open=[*spread.open, OpenElements(_UNREPEATABLE, masks)])

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.user.surroundings(), plain_eager():
            yield


def _has_nan(arrays: Sequence[np.ndarray]) -> bool:
    return any(is_float(array) and bool(np.isnan(array).any()) for array in arrays)
