"""A user's ONNX file as a subject, with one line about what is wrong with a file that cannot be used."""

import zipfile
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import onnx

from generators.program import values
from oracles import messages
from oracles.cache import Recent
from oracles.cases import BadInput, Case, OnnxFile
from oracles.onnx_graphs import graphs, reading, weights
from oracles.subjects.base import InputSet, LoadedSubject
from oracles.subjects.consensus import Consensus, find_consensus
from oracles.subjects.made_up_inputs import make_up_inputs

_MAX_KEPT_BYTES = 1 << 30  # of a model in a corpus

_last_read: Recent[onnx.ModelProto] = Recent()


class LoadedOnnxFile(LoadedSubject):
    def __init__(self, file: OnnxFile) -> None:
        self._file = file
        self._feeds = {name: values.to_array(tensor) for name, tensor in file.feeds}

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
        return find_consensus(self.model, self._feeds)

    def input_sets(self, model: onnx.ModelProto) -> list[InputSet]:
        wanted = {value.name for value in model.graph.input}
        feeds = {name: array for name, array in self._feeds.items() if name in wanted}
        consensus = self.consensus
        return [InputSet(0, feeds, consensus.expected, consensus.spread, caveat=consensus.caveat)]


def read_case(path: str, inputs_path: str | None, tries_inputs: bool = True) -> Case:
    """`tries_inputs` lets it run the model, to find made-up inputs that it takes."""
    model = _model_at(Path(path))
    beside = Path(path).with_suffix(".npz")
    source = Path(inputs_path) if inputs_path else beside if beside.exists() else None
    wanted = graphs.real_inputs(model)
    for value in (*wanted, *model.graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None) or graphs.dtype_of(value) == "object":
            raise BadInput(f"{value.name!r} is not a tensor of numbers; other inputs and outputs cannot be checked")
    arrays = _read_inputs(source, wanted) if source else make_up_inputs(model, tries_inputs)
    feeds = tuple((value.name, values.from_array(array)) for value, array in zip(wanted, arrays, strict=True))
    file = OnnxFile(Path(path).name, b"", feeds, path=path)
    return Case(file if weights.bytes_aside(model) else _holding(file, model), "", graphs.opset_of(model))


def portable(file: OnnxFile, model: onnx.ModelProto) -> OnnxFile | None:
    """The file with this model for its own, in a form that another process can load. None if it has no such form."""
    if file.path and weights.bytes_aside(model) >= weights.LARGE_MODEL_BYTES and weights.outlives_the_process(model):
        return replace(file, model=model.SerializeToString())
    return _holding(file, model) if weights.fits_a_protobuf(model) else None


def for_keeping(case: Case) -> Case:
    """A case that needs the user's ONNX file no more, unless that is too large for a corpus."""
    if not isinstance(file := case.subject, OnnxFile) or not file.path:
        return case
    model = LoadedOnnxFile(file).model
    fits = model.ByteSize() + weights.bytes_aside(model) <= _MAX_KEPT_BYTES
    return replace(case, subject=_holding(file, model)) if fits else case


def _holding(file: OnnxFile, model: onnx.ModelProto) -> OnnxFile:
    return replace(file, model=weights.embedded(model).SerializeToString(), path="")


def _model_at(path: Path) -> onnx.ModelProto:
    if not path.is_file():
        raise BadInput(f"its model was too large to store, and {path} is gone")
    status = path.stat()
    return _last_read.fetch((path, status.st_size, status.st_mtime_ns), partial(reading.read_model, path))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        if not zipfile.is_zipfile(path):
            raise BadInput(f"{path.name} is not an .npz file, or a truncated one")
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"cannot read {path.name}: {messages.summarize(error)}") from error


def _read_inputs(path: Path, wanted: list[onnx.ValueInfoProto]) -> list[np.ndarray]:
    given, names = read_arrays(path), [value.name for value in wanted]
    if set(given) == {f"arr_{i}" for i in range(len(names))}:  # np.savez without names
        given = {name: given[f"arr_{i}"] for i, name in enumerate(names)}
    if set(given) != set(names):
        raise BadInput(f"{path.name} holds {sorted(given)}, but the model's inputs are {names}")
    sizes: dict[str, int] = {}
    return [_fit(given[value.name], value, sizes, path.name) for value in wanted]


def _fit(array: np.ndarray, value: onnx.ValueInfoProto, sizes: dict[str, int], file: str) -> np.ndarray:
    dtype, shape = graphs.dtype_of(value), graphs.shape_of(value)
    if dtype == "bfloat16" and array.dtype == "V2":  # how NumPy saves it
        array = array.view(dtype)
    if array.dtype.name != dtype:
        raise BadInput(f"input {value.name!r} is {array.dtype.name} in {file}, but the model takes {dtype}")
    if shape is not None:
        dims = value.type.tensor_type.shape.dim
        named = [
            sizes.setdefault(dim.dim_param, size) if dim.dim_param else dim.dim_value
            for dim, size in zip(dims, array.shape, strict=False)
        ]
        free = [size is None and not dim.dim_param for size, dim in zip(shape, dims, strict=True)]
        if len(shape) != array.ndim or any(
            a != b and not any_size for a, b, any_size in zip(named, array.shape, free, strict=True)
        ):
            declared = [dim.dim_param or size for dim, size in zip(dims, shape, strict=True)]
            raise BadInput(
                f"input {value.name!r} has shape {list(array.shape)} in {file}, but the model takes {declared}"
            )
    return array.astype(array.dtype.newbyteorder("="))
