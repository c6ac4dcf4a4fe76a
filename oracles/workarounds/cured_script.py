"""A user's model with cures, once a worker has loaded it. It is judged just as the model without them was."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from oracles.cases import Script
from oracles.exporters.base import Export, ExportCall
from oracles.onnx_graphs import reading
from oracles.subjects.script import LoadedScript
from oracles.subjects.user_model import read_user_model
from oracles.workarounds import onnx_side, rewrites
from oracles.workarounds.cures import CuredScript, WithoutOptimizer, contexts

CURES_NAMES = vars(onnx_side) | vars(rewrites)  # in which the source of a cure has its meaning


@dataclass(frozen=True)
class Decomposition:
    """The exporter's last step before it translates."""

    before: torch.fx.GraphModule
    table: Any  # the ops that it decomposes
    after: torch.fx.GraphModule | None  # None if it raises


class LoadedCuredScript(LoadedScript):
    def __init__(self, script: CuredScript, call: ExportCall) -> None:
        self._cures, self._file = script.cures, script.file
        self.decomposition: Decomposition | None = None  # once it has been exported, if the exporter has that step
        if WithoutOptimizer() in script.cures:
            call = replace(call, optimize=False)
        user = read_user_model(Script(script.script, script.inputs))
        # A rewrite changes the graph that it is given, and that of a saved program would keep the change.
        model = replace(user.model, program=copy.deepcopy(user.model.program))
        super().__init__(script, call, replace(user, model=model))

    def _export(self) -> Export:
        with self.exporter.shortcuts(), self._watching_decomposition(), ExitStack() as stack:
            for source in contexts(self._cures):
                stack.enter_context(eval(source, CURES_NAMES))
            export = super()._export()
        # A file does not say which input is which, nor at which sizes the exporter has met a condition.
        return replace(export, model=reading.read_model(Path(self._file), is_temporary=True)) if self._file else export

    @contextmanager
    def _watching_decomposition(self) -> Iterator[None]:
        decompose = torch.export.ExportedProgram.run_decompositions

        def watched(program: Any, table: Any) -> Any:
            self.decomposition = Decomposition(program.graph_module, table, None)
            result = decompose(program, table)
            # A copy, since the exporter goes on to put casts into the graph.
            self.decomposition = replace(self.decomposition, after=copy.deepcopy(result.graph_module))
            return result

        with mock.patch.object(torch.export.ExportedProgram, "run_decompositions", watched):
            yield
