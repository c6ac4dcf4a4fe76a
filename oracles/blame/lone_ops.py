"""Holds each op of an export against its own ONNX nodes, on the values that reach it in PyTorch. Runs in a worker."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch

from generators.eager.aten_mode import is_special
from generators.eager.execution import array_to_torch, torch_to_array
from oracles.backends.registry import WITNESSES
from oracles.backends.running import node_values
from oracles.checks import spec, torch_rounding
from oracles.checks.tolerance import Spread
from oracles.exporters.watching import Inputs, OpRun, WatchedExport, Work
from oracles.onnx_graphs import graphs, weights
from oracles.onnx_graphs.cutting import nodes_as_model
from oracles.pipeline.backend_runs import try_backend
from oracles.pipeline.loaded_case import LoadedCase
from oracles.results.failures import SILENT, TYPE_FLAWS, Failure, Symptom, Verdict
from oracles.results.outputs import Feeds
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.base import InputSet

Arrays = Mapping[str, np.ndarray]

_MOST_FUNCTIONS = 8  # to replace, one after another


@dataclass(frozen=True)
class WrongOp:
    run: OpRun
    failure: Failure  # of its nodes alone
    model: onnx.ModelProto  # those nodes
    reads: Collection[str]
    inputs: InputSet

    @property
    def work(self) -> Work:
        if self.failure.kind in TYPE_FLAWS:
            return self.run.mistyped_argument or self.run.work
        if self.failure.symptom == Symptom.DTYPE:
            return self.run.misleader or self.run.work
        return self.run.work


class LoneOps:
    """For a watched export that has a model. Raises `StepFailed` if PyTorch cannot be given the inputs."""

    def __init__(self, watched: WatchedExport, inputs: Inputs, loaded: LoadedCase, failure: Failure) -> None:
        assert watched.model is not None
        self._watched, self._inputs, self._loaded, self._failure = watched, inputs, loaded, failure
        self._model = onnx.inliner.inline_local_functions(watched.model) if watched.model.functions else watched.model
        graph = self._model.graph
        self._makers = {name: position for position, node in enumerate(graph.node) for name in node.output}
        self._given = {tensor.name: weights.to_array(tensor) for tensor in graph.initializer}
        self._given |= _arrays(watched.given(inputs))

    @cached_property
    def failure_of_the_whole(self) -> Failure | None:
        """Without any of the types that the exporter declares."""
        return self._judge_the_whole(self._given)

    @cached_property
    def runs(self) -> list[OpRun]:
        """As far as PyTorch gets."""
        runs: list[OpRun] = []
        with during(Stage.EAGER), suppress(StepFailed):
            runs.extend(self._watched.run_ops(self._inputs))
        return runs

    @cached_property
    def wrong(self) -> list[WrongOp]:
        found, known = [], dict(self._given)
        for run in self.runs:
            expected = _arrays(run.results)
            if expected and (piece := self._piece(list(expected), known)):
                model, feeds, reads = piece
                inputs = InputSet(0, feeds, list(expected.values()), cache(partial(_spread, run)))
                if failure := self._judge(model, inputs):
                    found.append(WrongOp(run, failure, model, reads, inputs))
            # A size is left to be computed again: the exporters give it a shape of their own choosing.
            known |= {name: array for name, array in expected.items() if torch.is_tensor(run.results[name])}
        return found

    def first_cure(self) -> WrongOp | None:
        """The first wrong op of the first function with whose results replaced by PyTorch's the failure goes."""
        by_function: dict[str, list[WrongOp]] = {}
        for op in self.wrong:
            by_function.setdefault(op.work.name or op.work.op, []).append(op)
        return next((ops[0] for ops in list(by_function.values())[:_MOST_FUNCTIONS] if self._goes_without(ops)), None)

    def _goes_without(self, ops: Sequence[WrongOp]) -> bool:
        """PyTorch computes these from what the ONNX nodes before them give, so no earlier fault is covered up."""
        known, before = dict(self._given), self.failure_of_the_whole
        for run in (op.run for op in ops):
            known |= self._computed(list(run.operand_names.values()), known)
            if not known.keys() >= set(run.operand_names.values()):
                return False
            operands = list(run.operands)
            for position, name in run.operand_names.items():
                operands[position] = _like(operands[position], known[name])
            try:
                with during(Stage.EAGER):
                    known |= _arrays(run.compute(operands) if run.compute else run.results)
            except StepFailed:
                return False
        after = self._judge_the_whole(known)
        # A model that does not run may have its next fault behind the first.
        return after is None or bool(before and before.symptom not in SILENT and after.identity != before.identity)

    def _computed(self, names: Sequence[str], known: Arrays) -> Arrays:
        """These values and all that lead to them, as far as a witness runs their nodes."""
        missing = [name for name in names if name not in known]
        if missing and (piece := self._piece(missing, known)):
            for witness in WITNESSES:
                values = node_values(piece[0], piece[1], witness)
                if values.keys() >= set(missing):
                    return {name: array for name, array in values.items() if name in self._makers}
        return {}

    def _judge_the_whole(self, known: Arrays) -> Failure | None:
        if (piece := self._piece(self._watched.outputs, known)) is None:
            return self._failure  # nothing shows that it has gone
        inputs = replace(self._loaded.inputs_of(self._failure), feeds=piece[1], narrow_spread=None)
        return self._judge(piece[0], inputs, if_none_runs_it=self._failure)

    def _judge(
        self, model: onnx.ModelProto, inputs: InputSet, if_none_runs_it: Failure | None = None
    ) -> Failure | None:
        with during(Stage.CHECK):
            if flaw := spec.check_nodes(graphs.infer_afresh(model)):
                return flaw
        for witness in WITNESSES:
            own = try_backend(model, self._loaded.with_open_points(model, inputs), witness)
            if own is None:
                break
            if own.verdict == Verdict.BUG or own.kind == self._failure.kind:  # a refusal may be the maker's fault
                return own
        else:
            if if_none_runs_it:
                return if_none_runs_it
        if not self._failure.is_from_the_checker:
            return None
        with during(Stage.CHECK):
            return spec.check_fully(_declaring(model, inputs.expected or ()))

    def _piece(self, outputs: Sequence[str], known: Arrays) -> tuple[onnx.ModelProto, Feeds, Collection[str]] | None:
        """The nodes between the known values and these. None if they need an input that PyTorch's run does not have."""
        nodes, inputs = self._model.graph.node, {value.name for value in self._model.graph.input}
        positions, given, waiting = set(), {}, list(outputs)
        while waiting:
            name = waiting.pop()
            if name in known:
                given[name] = known[name]
            elif name in inputs:
                return None
            elif name and name in self._makers and self._makers[name] not in positions:
                positions.add(self._makers[name])
                waiting += graphs.names_read(nodes[self._makers[name]])
        # An output may be an input, or stand twice.
        ends = [onnx.helper.make_node("Identity", [name], [f"{name} (output {i})"]) for i, name in enumerate(outputs)]
        inside = [_without_outputs(nodes[position], given) for position in sorted(positions)]
        model, feeds = nodes_as_model(
            [*inside, *ends], self._model.opset_import, given, [end.output[0] for end in ends]
        )
        return model, feeds, given.keys()


def is_comparable(value: Any) -> bool:
    return isinstance(value, torch.Tensor | int) and not is_special(value)


def as_array(value: torch.Tensor | float) -> np.ndarray:
    """As an ONNX model holds it."""
    tensor = torch.as_tensor(value)
    return torch_to_array(torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor)


def _arrays(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: as_array(value) for name, value in values.items() if is_comparable(value)}


def _like(tensor: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    return torch.view_as_complex(array_to_torch(array)) if tensor.is_complex() else array_to_torch(array)


def _spread(run: OpRun) -> Spread:
    def again(compute: Callable[[Sequence[Any]], Mapping[str, Any]], mode: Any) -> list[np.ndarray]:
        with mode:
            results = compute(run.operands)
        return list(_arrays(results).values())

    with during(Stage.EAGER), suppress(StepFailed):
        return torch_rounding.spread(partial(again, run.compute)) if run.compute else Spread()
    return Spread()


def _without_outputs(node: onnx.NodeProto, names: Collection[str]) -> onnx.NodeProto:
    """One result of a node may be known, and another wanted."""
    if not any(name in names for name in node.output):
        return node
    other = onnx.NodeProto()
    other.CopyFrom(node)
    other.output[:] = [f"{name} (unused)" if name in names else name for name in node.output]
    return other


def _declaring(model: onnx.ModelProto, outputs: Sequence[np.ndarray]) -> onnx.ModelProto:
    """The checker needs the types of the outputs."""
    declared = onnx.ModelProto()
    declared.CopyFrom(model)
    for value, array in zip(declared.graph.output, outputs, strict=False):
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, array.shape))
    return declared
