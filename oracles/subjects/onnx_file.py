"""A user's ONNX file as a subject."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from generators.eager.execution import Rejected
from generators.inputs.space import InputSpace
from generators.program import values
from oracles.backends.registry import REFERENCE, WITNESSES
from oracles.cache import Recent
from oracles.cases import BadInput, Case, OnnxFile, inputs_beside
from oracles.given_sizes import GivenSizes
from oracles.onnx_graphs import graphs, reading, weights
from oracles.subjects.base import InputSet, LoadedSubject
from oracles.subjects.consensus import Consensus, find_consensus
from oracles.subjects.made_up_inputs import make_up
from oracles.subjects.onnx_inputs.npz import read_inputs
from oracles.subjects.onnx_inputs.space import Suitability, find_space
from oracles.subjects.onnx_inputs.trials import NoWitness, Trials

_MAX_KEPT_BYTES = 1 << 30  # of a model in a corpus

_last_read: Recent[onnx.ModelProto] = Recent()


class LoadedOnnxFile(LoadedSubject):
    def __init__(self, file: OnnxFile, is_searched: bool = False) -> None:
        self._file, self._is_searched = file, is_searched
        self.feeds = {name: values.to_array(tensor) for name, tensor in file.feeds}

    @cached_property
    def model(self) -> onnx.ModelProto:
        if not self._file.path:
            return weights.set_aside(onnx.load_from_string(self._file.model))
        whole = _model_at(Path(self._file.path))
        model = onnx.load_from_string(self._file.model) if self._file.model else whole
        if not weights.locations_in(model) <= weights.locations_in(whole):
            raise BadInput(f"its weights were too large to store, and {self._file.path} has changed")
        return model

    @cached_property
    def consensus(self) -> Consensus:
        return find_consensus(self.model, self.feeds, self._is_searched)

    def input_sets(self, model: onnx.ModelProto) -> list[InputSet]:
        wanted = {value.name for value in model.graph.input}
        feeds = {name: array for name, array in self.feeds.items() if name in wanted}
        consensus = self.consensus
        inputs = InputSet(0, feeds, consensus.expected, consensus.spread, caveat=consensus.caveat)
        return [replace(inputs, narrow_spread=consensus.narrow_spread)]

    def input_space(self) -> InputSpace | None:
        if not self.feeds or self._suitability is None:
            return None
        return find_space(self._suitability, self.feeds, self._file.pinned)

    def input_positions(self, model: onnx.ModelProto) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.feeds)}

    def on(self, arrays: Sequence[np.ndarray]) -> "LoadedOnnxFile":
        feeds = dict(zip(self.feeds, arrays, strict=True))
        if objection := self._suitability.objection(feeds) if self._suitability else "":
            raise Rejected(objection)
        other = LoadedOnnxFile(self._file, is_searched=True)
        other.model, other.feeds = self.model, feeds
        return other

    @cached_property
    def _suitability(self) -> Suitability | None:
        """None if nothing runs the model on its own inputs, and so nothing can tell which others fit."""
        try:
            suitability = Suitability(Trials(self.model), self.feeds)
        except NoWitness:
            return None
        return suitability if suitability.takes_the_example else None


def read_case(path: str, inputs_path: str | None, tries_inputs: bool = True, sizes: GivenSizes | None = None) -> Case:
    """Without `tries_inputs`, made-up inputs are tried only in `onnx.reference`, which does not crash."""
    model = _model_at(Path(path))
    beside = inputs_beside(Path(path))
    source = Path(inputs_path) if inputs_path else beside if os.path.lexists(beside) and not sizes else None
    wanted = graphs.real_inputs(model)
    for value in (*wanted, *model.graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None) or graphs.dtype_of(value) == "object":
            raise BadInput(f"{value.name!r} is not a tensor of numbers; other inputs and outputs cannot be checked")
    file = OnnxFile(Path(path).name, b"", (), path=path)
    if source:
        arrays = read_inputs(source, model)
    else:
        made = make_up(model, sizes or GivenSizes(), WITNESSES if tries_inputs else [REFERENCE])
        arrays, file = made.arrays, replace(file, is_made_up=True, pinned=made.pinned)
    feeds = tuple((value.name, values.from_array(array)) for value, array in zip(wanted, arrays, strict=True))
    file = replace(file, feeds=feeds)
    return Case(file if weights.bytes_aside(model) else _holding(file, model), "", graphs.opset_of(model))


def portable(file: OnnxFile, model: onnx.ModelProto) -> OnnxFile | None:
    """The file with this model for its own, in a form that another process can load. None if it has no such form."""
    if file.path and weights.bytes_aside(model) >= weights.LARGE_MODEL_BYTES and weights.outlives_the_process(model):
        return replace(file, model=model.SerializeToString())
    return _holding(file, model) if weights.fits_a_protobuf(model) else None


def for_keeping(case: Case) -> Case:
    """A case without the exporter's notes, which needs the user's ONNX file no more, unless that is too large."""
    if not isinstance(file := case.subject, OnnxFile):
        return case
    model = graphs.without_notes(LoadedOnnxFile(file).model)
    if not file.path or model.ByteSize() + weights.bytes_aside(model) <= _MAX_KEPT_BYTES:
        return replace(case, subject=_holding(file, model))
    return replace(case, subject=replace(file, model=file.model and model.SerializeToString()))


def _holding(file: OnnxFile, model: onnx.ModelProto) -> OnnxFile:
    return replace(file, model=weights.embedded(model).SerializeToString(), path="")


def _model_at(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise BadInput(f"its model was too large to store, and {path} is gone")
    status = path.stat()
    return _last_read.fetch((path, status.st_size, status.st_mtime_ns), partial(reading.read_model, path))
