"""A case made ready to judge: its ONNX model, what to feed it, and what must come out."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree

from generators.eager import execution
from generators.eager.call_traits import traits_by_op
from generators.eager.undefined import Watcher
from generators.program.model import Program
from generators.program.values import to_array
from oracles import cache as export_cache
from oracles.backends.base import Failed, Feeds, Refused
from oracles.backends.registry import WITNESSES
from oracles.cases import BadInput, Case, OnnxFile, Script
from oracles.checks import onnx_rounding, torch_rounding
from oracles.checks.compare import as_number
from oracles.checks.tolerance import Spread
from oracles.exporters import batches, registry
from oracles.exporters.base import Export, ExportFailed, Inputs, Request
from oracles.onnx_graphs import graphs
from oracles.remote import EAGER, EXPORT, OURS, enter
from oracles.results.failures import Mismatch
from oracles.subjects import script

Mode = contextlib.AbstractContextManager[object]
_RECENT_PROGRAMS = 72
_UNDISTURBED = contextlib.nullcontext()


@dataclass(frozen=True)
class Run:
    index: int
    feeds: Feeds
    expected: list[np.ndarray] | None  # None where nothing can compute it
    spread: Callable[[], Spread]
    is_promised: Callable[[], bool] = lambda: True  # whether the export holds for these inputs; costly


class Trial(ABC):
    undefined = ""  # why PyTorch promises nothing about the values

    @property
    @abstractmethod
    def model(self) -> onnx.ModelProto:
        """Raises `ExportFailed`."""

    @property
    @abstractmethod
    def runs(self) -> list[Run]: ...

    def traits(self, run: int = 0) -> dict[str, frozenset[str]]:
        return {}

    def operand_dtypes(self) -> tuple[str, ...]:
        return ()

    def misses_a_write(self, run: int, mismatch: Mismatch) -> bool:
        """Whether the wrong element is what comes out if a write does not reach the other views of its memory."""
        return False


# A batch is opened before it is judged, and blame asks many questions.
_recent: OrderedDict[Case, Trial] = OrderedDict()


def open_trial(case: Case, quick: bool = False) -> Trial:
    """Raises `Rejected` for a program without a defined result. `quick` allows shortcuts, for search only."""
    if not quick or case not in _recent:
        _recent[case] = new_trial(case, quick)
    _recent.move_to_end(case)
    if not _is_small(case):  # of each kind one: a user's model, and the piece of it that is being tried
        kind = type(case.subject)
        for other in [one for one in _recent if type(one.subject) is kind and not _is_small(one)][:-1]:
            del _recent[other]
    for oldest in (
        [one for one in _recent if _is_small(one)][:-_RECENT_PROGRAMS] if len(_recent) > _RECENT_PROGRAMS + 8 else ()
    ):
        del _recent[oldest]
    return _recent[case]


def _is_small(case: Case) -> bool:
    return isinstance(case.subject, Program) and sum(len(leaf.value.data) for leaf in case.subject.leaves) < 1 << 20


def new_trial(case: Case, quick: bool = False) -> Trial:
    if isinstance(case.subject, OnnxFile):
        return FileTrial(case.subject)
    if isinstance(case.subject, Script):
        return ScriptTrial(case, case.subject.path)
    return ProgramTrial(case, case.subject, quick)


def export_ahead(cases: Sequence[Case]) -> None:
    """Export programs of one exporter and opset together, for the quick judgements that follow."""
    trials: dict[Hashable, ProgramTrial] = {}
    for case in cases:
        with contextlib.suppress(execution.Rejected):
            trial = open_trial(case, quick=True)
            assert isinstance(trial, ProgramTrial)
            if case.opset in trial.exporter.opsets and export_cache.recall(trial.graph_key) is None:
                trials.setdefault(trial.graph_key, trial)
    keys = list(trials)
    requests = {i: (trials[key].request, len(trials[key].program.outputs)) for i, key in enumerate(keys)}
    enter(EXPORT)
    for i, outcome in batches.export_together(registry.EXPORTERS[cases[0].exporter], requests):
        export_cache.remember(keys[i], outcome)


class TorchTrial(Trial):
    error: BaseException | None = None  # what the export raised

    def __init__(self, case: Case, user: script.UserModel) -> None:
        self.exporter = registry.EXPORTERS[case.exporter]
        self.input_sets = user.input_sets
        self._request = Request(user.module, (), case.opset, case.optimize, user.dynamic_axes, user.options)

    @property
    def request(self) -> Request:
        return replace(self._request, inputs=_copy(self.input_sets[0]))

    @cached_property
    def export(self) -> Export:
        enter(EXPORT)
        result = self._export()
        enter(OURS)
        return result

    @property
    def model(self) -> onnx.ModelProto:
        return self.export.model

    @cached_property
    def expected(self) -> list[list[np.ndarray]]:
        return [self.compute(inputs) for inputs in self.input_sets]

    @cached_property
    def runs(self) -> list[Run]:
        return [
            Run(i, self._feeds(inputs), self.expected[i], cache(partial(self._spread, inputs)), partial(self._holds, i))
            for i, inputs in enumerate(self.input_sets)
        ]

    def _holds(self, run: int) -> bool:
        if run == 0:
            return True
        enter(EAGER)
        result = self.export.admits(_copy(self.input_sets[run]), self.expected[run])
        enter(OURS)
        return result

    def input_positions(self) -> dict[str, int]:
        """Of each input of the model, among the flattened inputs of the module."""
        positions = {name: i for i, name in enumerate(self.export.input_names)}
        # An input that is also an output gets a suffix.
        stems = {one.name: re.sub(r"(\.\d+|_orig)$", "", one.name) for one in graphs.real_inputs(self.model)}
        found = {name: positions.get(name, positions.get(stem)) for name, stem in stems.items()}
        return {name: position for name, position in found.items() if position is not None}

    def _export(self) -> Export:
        return registry.export(self.exporter, self.request)

    def compute(self, inputs: Inputs, mode: Mode = _UNDISTURBED) -> list[np.ndarray]:
        fresh = _copy(inputs)  # outside the mode, to which a copy would be one more op to disturb
        with torch.no_grad(), mode:
            result = self._request.module(*fresh, **self._request.options.get("kwargs", {}))
        leaves = [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]
        if odd := [leaf for leaf in leaves if not isinstance(leaf, torch.Tensor | int | float)]:
            raise BadInput(f"the model returns a {type(odd[0]).__name__}, which is not a tensor")
        return [execution.torch_to_array(torch.as_tensor(leaf)) for leaf in leaves]

    def _spread(self, inputs: Inputs) -> Spread:
        enter(EAGER)
        spread = torch_rounding.spread(partial(self.compute, inputs))
        enter(OURS)
        return spread

    def _feeds(self, inputs: Inputs) -> Feeds:
        flat = self.exporter.graph_inputs((inputs, self._request.options.get("kwargs")))
        dtypes = {value.name: graphs.dtype_of(value) for value in self.model.graph.input}
        return {
            name: execution.torch_to_array(flat[i]) if torch.is_tensor(flat[i]) else np.asarray(flat[i], dtypes[name])
            for name, i in self.input_positions().items()
            if i < len(flat)
        }


class ProgramTrial(TorchTrial):
    def __init__(self, case: Case, program: Program, quick: bool) -> None:
        enter(EAGER)
        input_sets = execution.input_sets(program)
        self.values, *_ = (execution.trace(program, run) for run in range(len(input_sets)))
        axes = {i: list(leaf.dynamic_axes) for i, leaf in enumerate(program.inputs) if leaf.dynamic_axes}
        super().__init__(case, script.UserModel(execution.build_module(program), list(input_sets), axes, {}))
        self._case, self.program, self._quick = case, program, quick
        enter(OURS)

    def traits(self, run: int = 0) -> dict[str, frozenset[str]]:
        return traits_by_op(self.program, execution.trace(self.program, run) if run else self.values)

    def operand_dtypes(self) -> tuple[str, ...]:
        return tuple(self.values[(*call.reads(), *call.results)[0]].dtype for call in self.program.calls)

    def misses_a_write(self, run: int, mismatch: Mismatch) -> bool:
        writes = any(call.mutates for call in self.program.calls)
        outputs = execution.outputs_without_views(self.program, run) if writes else None
        if outputs is None or outputs[mismatch.output].shape != self.expected[run][mismatch.output].shape:
            return False
        unshared = float(outputs[mismatch.output].flat[mismatch.element])
        is_other = str(outputs[mismatch.output].flat[mismatch.element]) != mismatch.expected
        return is_other and bool(np.isclose(unshared, as_number(mismatch.actual), rtol=1e-2, equal_nan=True))

    @cached_property
    def graph_key(self) -> Hashable:
        """Equal for cases that differ only in the contents of their inputs."""
        shapes = tuple(value.shape for value in self.values.values())  # some hang on the data, and a trace keeps them
        return self._case.exporter, self._case.opset, self._case.optimize, self.program.form, shapes

    def _export(self) -> Export:
        outcome = export_cache.recall(self.graph_key) if self._quick else None
        if outcome is None:
            try:
                with self.exporter.shortcuts() if self._quick else _UNDISTURBED:
                    outcome = super()._export()
            except ExportFailed as error:
                outcome = error
            export_cache.remember(self.graph_key, outcome)
        if isinstance(outcome, ExportFailed):
            raise outcome
        return outcome


class ScriptTrial(TorchTrial):
    def __init__(self, case: Case, path: str) -> None:
        enter(EAGER)
        torch.manual_seed(0)
        super().__init__(case, script.load_script(path))
        self.path = path
        watcher = Watcher()
        with self._users_model():
            self.expected = [self.compute(inputs, watcher) for inputs in self.input_sets]
        self.undefined = watcher.verdict() or self._unrepeatable()
        if not self.expected[0]:
            raise BadInput("the model returns no tensor")
        enter(OURS)

    def _unrepeatable(self) -> str:
        """Uninitialized memory and hidden state show as a second run that differs from the first."""
        deterministic = torch._C._get_deterministic_algorithms()
        torch._C._set_deterministic_algorithms(True, warn_only=True)  # fills uninitialized memory with a marker
        try:
            with self._users_model():
                again = self.compute(self.input_sets[0])
        finally:
            torch._C._set_deterministic_algorithms(deterministic)
        same = [array.tobytes() for array in again] == [array.tobytes() for array in self.expected[0]]
        return "" if same else "two eager runs differ: the model reads uninitialized memory or keeps state"

    @contextlib.contextmanager
    def _users_model(self) -> Iterator[None]:
        with script.users_code(self.path, "in eager PyTorch, the model"):
            yield


class FileTrial(Trial):
    """A user's ONNX file. `onnx.reference` gives the expected outputs, or else ONNX Runtime."""

    def __init__(self, subject: OnnxFile) -> None:
        self._subject = subject

    @cached_property
    def model(self) -> onnx.ModelProto:
        return onnx.load_from_string(self._subject.model)

    @cached_property
    def runs(self) -> list[Run]:
        feeds = {name: to_array(tensor) for name, tensor in self._subject.feeds}
        return [Run(0, feeds, self._expect(feeds), cache(partial(onnx_rounding.spread, self.model, feeds)))]

    def _expect(self, feeds: Feeds) -> list[np.ndarray] | None:
        for witness in reversed(WITNESSES):
            enter(witness.name)
            with contextlib.suppress(Refused, Failed):
                outputs = witness.run(self.model, feeds).outputs
                enter(OURS)
                return [output.values for output in outputs if output.values is not None]
        enter(OURS)
        return None


def _copy(inputs: Inputs) -> Inputs:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), inputs)
