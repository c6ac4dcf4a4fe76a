"""What a program and a user's script have in common: a torch module, which is exported and judged by eager PyTorch."""

import contextlib
import copy
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree

from generators.eager import execution
from generators.eager.aten_mode import is_special
from generators.eager.fast_path import without_fast_path
from generators.program.values import as_real
from oracles.cases import BadInput
from oracles.checks import torch_rounding
from oracles.checks.tolerance import Spread
from oracles.exporters.base import Default, Export, ExportCall, Feed, Inputs, Request
from oracles.exporters.freezing import Freeze
from oracles.exporters.registry import EXPORTERS
from oracles.exporters.watching import WatchedExport
from oracles.onnx_graphs import graphs
from oracles.results.blame import Translation
from oracles.results.failures import Mismatch
from oracles.results.outputs import Feeds
from oracles.stages import Stage, during
from oracles.subjects.base import InputSet, LoadedSubject

Mode = contextlib.AbstractContextManager[object]


@dataclass(frozen=True)
class TorchModel:
    module: torch.nn.Module
    inputs: list[Inputs]  # the first set is the example for the export
    dynamic_axes: Mapping[int, list[int]]
    options: Mapping[str, Any]
    keywords: tuple[str, ...] = ()  # these three as in a `Request`
    program: Any = None
    leaf_names: Mapping[int, str] = field(default_factory=dict)


class LoadedTorchModel(LoadedSubject):
    def __init__(self, model: TorchModel, call: ExportCall) -> None:
        self.exporter = EXPORTERS[call.exporter]
        self.inputs = model.inputs
        self._request = Request(
            model.module,
            (),
            call.opset,
            call.optimize,
            model.dynamic_axes,
            model.options,
            keywords=model.keywords,
            program=model.program,
            leaf_names=model.leaf_names,
        )
        self._spreads: dict[int, Spread] = {}
        self._freezes: dict[int, Freeze | None] = {0: None}

    @property
    def request(self) -> Request:
        return replace(self._request, inputs=_copy(self.inputs[0]))

    @property
    def own_module(self) -> torch.nn.Module:
        """Without any wrapper of ours."""
        return self._request.module

    @cached_property
    def export(self) -> Export:
        with during(Stage.EXPORT):
            return self._export()

    @property
    def model(self) -> onnx.ModelProto:
        return self.export.model

    @cached_property
    def expected(self) -> list[list[np.ndarray]]:
        with during(Stage.EAGER):
            return [self.compute(inputs) for inputs in self.inputs]

    @property
    def torch_outputs(self) -> list[np.ndarray]:
        return self.expected[0]

    def input_sets(self, model: onnx.ModelProto) -> list[InputSet]:
        return [
            InputSet(
                run,
                self._feeds(model, inputs),
                self.expected[run],
                partial(self.spread, run),
                partial(self._freeze, run),
                partial(self._misses_a_write, run),
                label=f"input set {run}, " if run else "",
            )
            for run, inputs in enumerate(self.inputs)
        ]

    def translations(self) -> list[Translation]:
        """Where each node came from. May raise `StepFailed`."""
        with during(Stage.EXPORT):
            return self.exporter.translations(self.request, lambda: self.export)

    def watch(self) -> WatchedExport | None:
        with during(Stage.EXPORT), self.surroundings():
            return self.exporter.watch(self.request)

    def exported_again(self) -> "LoadedTorchModel":
        """For an exporter that has been changed since. Raises `StepFailed`."""
        other = copy.copy(self)
        with during(Stage.EXPORT), self.surroundings(), self.exporter.shortcuts():
            other.export = self.exporter.export(self.request)
        return other

    def surroundings(self) -> Mode:
        """In which the model's own code must run."""
        return contextlib.nullcontext()

    def line_in(self, stack: str) -> str:
        """The innermost line of the user's code in a stack that an exporter has recorded."""
        return ""

    def graph_feeds(self, model: onnx.ModelProto) -> dict[str, Feed]:
        """What each input of the model takes."""
        feeds = self.export.feeds
        # An input that is also an output gets a suffix.
        stems = {one.name: re.sub(r"(\.\d+|_orig)$", "", one.name) for one in graphs.real_inputs(model)}
        found = {name: feeds.get(name, feeds.get(stem)) for name, stem in stems.items()}
        return {name: feed for name, feed in found.items() if feed is not None}

    def compute(self, inputs: Inputs, mode: Mode | None = None) -> list[np.ndarray]:
        return [as_real(execution.torch_to_array(output)) for output in self._outputs(inputs, mode)]

    def has_complex_ends(self) -> bool:
        """Whether an input or an output is complex."""
        ends = (*pytree.tree_leaves(self.inputs[0]), *self._outputs(self.inputs[0]))
        return any(torch.is_tensor(end) and end.is_complex() for end in ends)

    def _outputs(self, inputs: Inputs, mode: Mode | None = None) -> list[torch.Tensor]:
        fresh = _copy(inputs)  # outside the mode, to which a copy would be one more op to disturb
        with torch.no_grad(), without_fast_path(), mode or contextlib.nullcontext():
            result = self._request.call(self._request.module, fresh)
        leaves = [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]
        if odd := [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor | int | float)]:
            raise BadInput(f"the model returns a {type(odd[0]).__name__}, which is not a tensor")
        if any(map(is_special, leaves)):
            raise BadInput("the model returns a quantized, nested or sparse tensor: make it an ordinary one first")
        return [torch.as_tensor(leaf) for leaf in leaves]

    def _export(self) -> Export:
        return self.exporter.export(self.request)

    def _misses_a_write(self, run: int, mismatch: Mismatch) -> bool:
        return False

    def _freeze(self, run: int) -> Freeze | None:
        if run not in self._freezes:
            with during(Stage.EAGER):
                self._freezes[run] = self._find_freeze(run, _copy(self.inputs[run]))
        return self._freezes[run]

    @abstractmethod
    def _find_freeze(self, run: int, inputs: Inputs) -> Freeze | None: ...

    def spread(self, run: int) -> Spread:
        if run not in self._spreads:
            with during(Stage.EAGER):
                self._spreads[run] = self._measure_spread(run)
        return self._spreads[run]

    def _measure_spread(self, run: int) -> Spread:
        return torch_rounding.spread(partial(self.compute, self.inputs[run]))

    def _feeds(self, model: onnx.ModelProto, inputs: Inputs) -> Feeds:
        leaves, feeds = pytree.tree_leaves(inputs), self.graph_feeds(model)
        values = {name: feed.value if isinstance(feed, Default) else leaves[feed] for name, feed in feeds.items()}
        dtypes = {value.name: graphs.dtype_of(value) for value in model.graph.input}
        return {
            name: as_real(execution.torch_to_array(value))
            if torch.is_tensor(value)
            else np.asarray(value, dtypes[name])
            for name, value in values.items()
        }


def _copy(inputs: Inputs) -> Inputs:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), inputs)
