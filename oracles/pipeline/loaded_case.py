"""Takes a case through its steps, up to the ONNX model that is checked and run. Runs in a worker."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import onnx
from google.protobuf.message import EncodeError

from generators.inputs.space import InputSpace
from generators.program.program import Tensor
from generators.program.values import to_array
from oracles.cache import Recent
from oracles.cases import Case, OnnxFile, Script, Step
from oracles.checks.onnx_unspecified import Scope
from oracles.checks.tolerance import OpenElements
from oracles.comparing.loaded import LoadedComparison
from oracles.comparing.lossy import Loss
from oracles.comparing.subject import Comparison
from oracles.onnx_graphs import weights
from oracles.pipeline import reach
from oracles.pipeline.implied_steps import export_call, rewriting_steps
from oracles.results.failures import Failure
from oracles.stages import Stage, StepFailed, during
from oracles.subjects.base import InputSet, LoadedSubject
from oracles.subjects.graph import LoadedGraph
from oracles.subjects.onnx_file import LoadedOnnxFile
from oracles.subjects.program import LoadedProgram
from oracles.subjects.script import LoadedScript
from oracles.subjects.shape_ranges import shape_ranges
from oracles.subjects.torch_model import LoadedTorchModel
from oracles.transforms.base import Contract, Rewriter
from oracles.transforms.registry import rewriter_for
from oracles.workarounds.cured_script import LoadedCuredScript
from oracles.workarounds.cures import CuredScript

_SMALL_BYTES = 1 << 20
_LOSSY = (Contract.FLOAT16, Contract.QUANTIZED)

# Blame asks many questions about one case.
_small_programs: Recent[LoadedProgram] = Recent(16)
# Of what is large, one of each kind: a user's model, and the piece of it that is being tried.
_large_program: Recent[LoadedProgram] = Recent()
_script: Recent[LoadedScript] = Recent()
_onnx_file: Recent[LoadedOnnxFile] = Recent()
_graph: Recent[LoadedGraph] = Recent()
_comparison: Recent[LoadedComparison] = Recent()
_case: Recent["LoadedCase"] = Recent()
_transformed: Recent["LoadedCase"] = Recent()
_with_other_inputs: Recent["LoadedCase"] = Recent()


class LoadedCase:
    def __init__(self, subject: LoadedSubject, steps: Sequence[Step], before: "LoadedCase | None" = None) -> None:
        """`before` is the case without the steps that the user has asked for, and `steps` are then those."""
        self.subject, self.before = subject, before
        self._model: Recent[onnx.ModelProto] = Recent()  # shared with the same case on other inputs
        self._ranges = cache(lambda: shape_ranges(subject, subject.model))  # and so are these
        self._loss: Recent[Loss] = Recent()
        self._is_the_example = True
        self._own_rewriters = [(step, rewriter_for(step)) for step in steps]
        self.rewriters: list[tuple[Step, Rewriter]] = [*(before.rewriters if before else ()), *self._own_rewriters]
        self.contracts = {rewriter.contract for _, rewriter in self.rewriters}
        if before:
            for _, rewriter in self._own_rewriters:
                rewriter.example = lambda: before.input_sets[0].feeds

    @property
    def model(self) -> onnx.ModelProto:
        """Raises `StepFailed`."""
        return self._model.fetch(None, self._make_model)

    def _make_model(self) -> onnx.ModelProto:
        model = (self.before or self.subject).model
        for step, rewriter in self._own_rewriters:
            project = rewriter.project if step.stage == Stage.TRANSFORM else ""
            try:
                with during(step.stage, project):
                    model = weights.set_aside(rewriter.apply(weights.embedded(model), step.skip))
            except StepFailed as error:
                if isinstance(error.__cause__, EncodeError) and not weights.fits_a_protobuf(model):
                    error.__cause__ = NotImplementedError(f"{step.transform} takes no model of over 2 GiB")
                error.project = project
                raise
        return model

    @property
    def keeps_to_the_spec(self) -> bool:
        return all(rewriter.keeps_to_the_spec for _, rewriter in self.rewriters)

    @cached_property
    def input_sets(self) -> list[InputSet]:
        compares_values = Contract.STRUCTURE not in self.contracts
        sets = self.subject.input_sets(self.model)
        sets = [replace(one, compares_values=compares_values, ranges=self._ranges) for one in sets]
        sets = [self.with_open_points(self.model, one) for one in sets]
        return self._held_to_the_contracts(sets, self.before) if self.before else sets

    def _held_to_the_contracts(self, sets: list[InputSet], before: "LoadedCase") -> list[InputSet]:
        pairs, is_reordered = zip(sets, before.input_sets, strict=True), Contract.REORDERS in self.contracts
        sets = [_with_the_open_points_of(earlier, one, is_reordered) for one, earlier in pairs]
        if self.contracts.isdisjoint(_LOSSY):
            return sets
        is_calibrated = any(rewriter.calibrates for _, rewriter in self.rewriters)
        loss = self._loss.fetch(None, partial(Loss, before.model, self.model, self.subject.is_drawn, is_calibrated))
        return [
            loss.allowed_in(one, earlier.feeds, self._is_the_example and one.index == 0)
            for one, earlier in zip(sets, before.input_sets, strict=True)
            if loss.is_worth_a_run(earlier, before.input_sets[0])
        ]

    def on(self, inputs: Sequence[Tensor]) -> "LoadedCase":
        """With other inputs, and without another export."""
        other = copy.copy(self)
        other.before, other._is_the_example = self.before and self.before.on(inputs), False
        other.subject = other.before.subject if other.before else self.subject.on(list(map(to_array, inputs)))
        vars(other).pop("input_sets", None)
        return other

    def with_open_points(self, model: onnx.ModelProto, inputs: InputSet) -> InputSet:
        """For its model, or a piece of that."""
        # Locals, since a closure that held `self` would keep a large model alive until the next collection.
        own_scopes, is_reordered = self.scopes, Contract.REORDERS in self.contracts

        @cache
        def open_points(scopes: frozenset[Scope], reorders: bool) -> list[OpenElements]:
            return reach.open_elements(model, inputs.feeds, scopes | own_scopes, reorders or is_reordered)

        return replace(inputs, open_points=open_points)

    @property
    def scopes(self) -> frozenset[Scope]:
        """The open points that count for this subject, whatever the backend."""
        holds = {
            Scope.ALWAYS: True,
            Scope.WITHOUT_TORCH: self.subject.torch_outputs is None,
            Scope.DRAWN_PROGRAMS: self.subject.is_drawn,
        }
        return frozenset(filter(holds.get, holds))

    def inputs_of(self, failure: Failure) -> InputSet:
        return next((one for one in self.input_sets if one.index == failure.run), self.input_sets[0])


def _with_the_open_points_of(earlier: InputSet, inputs: InputSet, is_reordered: bool) -> InputSet:
    """A transform may have folded the node that is an open point, and has then taken one of the results that it may."""

    def open_points(scopes: frozenset[Scope], reorders: bool) -> list[OpenElements]:
        return [*inputs.open_points(scopes, reorders), *earlier.open_points(scopes, reorders or is_reordered)]

    return replace(inputs, open_points=open_points)


def load(case: Case, quick: bool = True, traced: bool = False) -> LoadedCase:
    """Raises `Rejected` for a program without a defined result.

    `quick` allows shortcuts, such as what is cached: good for searching and for blame, never for a finding.
    `traced` also lets a program's export skip its capture.
    """
    subject: LoadedSubject
    if isinstance(case.subject, OnnxFile):
        subject = _onnx_file.fetch(case.subject, partial(LoadedOnnxFile, case.subject), afresh=not quick)
    elif case.is_a_graph:
        make = partial(LoadedGraph, case.program, case.opset, quick)
        subject = _graph.fetch((case.program, case.opset), make, afresh=not quick)
    elif isinstance(case.subject, Comparison):
        subject = _comparison.fetch(case.subject, partial(_load_comparison, case.subject, quick), afresh=not quick)
    else:
        subject = _load_torch_model(case, quick, traced)
    steps = rewriting_steps(case)
    implied = tuple(step for step in steps if step.stage != Stage.TRANSFORM)
    loaded = _case.fetch((subject, implied), partial(LoadedCase, subject, implied))
    if asked := steps[len(implied) :]:
        loaded = _transformed.fetch((loaded, asked), partial(LoadedCase, subject, asked, loaded))
    if not case.inputs:
        return loaded
    return _with_other_inputs.fetch((loaded, case.inputs), partial(loaded.on, case.inputs))


def input_space(case: Case) -> InputSpace | None:
    return load(case).subject.input_space()


def load_torch_model(case: Case) -> LoadedTorchModel:
    subject = load(case).subject if case.inputs else _load_torch_model(case, quick=True)
    assert isinstance(subject, LoadedTorchModel)
    return subject


def _load_comparison(comparison: Comparison, quick: bool) -> LoadedComparison:
    original = comparison.original
    return LoadedComparison(comparison, load(original, quick).subject if isinstance(original, Case) else None)


def _load_torch_model(case: Case, quick: bool, traced: bool = False) -> LoadedTorchModel:
    if isinstance(case.subject, Script):
        call = export_call(case)
        kind: type[LoadedScript] = LoadedCuredScript if isinstance(case.subject, CuredScript) else LoadedScript
        return _script.fetch((case.subject, call), partial(kind, case.subject, call), afresh=not quick)
    return _load_program(case, quick, traced)


def _load_program(case: Case, quick: bool, traced: bool) -> LoadedProgram:
    program, call = case.program, export_call(case)
    is_small = sum(len(leaf.value.data) for leaf in program.leaves) < _SMALL_BYTES
    cache = _small_programs if is_small else _large_program
    return cache.fetch((program, call, traced), partial(LoadedProgram, program, call, quick, traced), afresh=not quick)
