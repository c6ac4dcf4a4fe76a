"""A user's ONNX file as a subject, with one line about what is wrong with a file that cannot be used."""

import zipfile
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from generators.program import values
from oracles import messages
from oracles.cases import BadInput, Case, OnnxFile
from oracles.onnx_graphs import graphs
from oracles.subjects.base import InputSet, LoadedSubject
from oracles.subjects.consensus import Consensus, find_consensus
from oracles.subjects.made_up_inputs import make_up_inputs

MAX_MODEL_BYTES = 1 << 30  # a model crosses between processes as one protobuf, which ends at 2 GB


class LoadedOnnxFile(LoadedSubject):
    def __init__(self, file: OnnxFile) -> None:
        self._file = file
        self._feeds = {name: values.to_array(tensor) for name, tensor in file.feeds}

    @cached_property
    def model(self) -> onnx.ModelProto:
        return onnx.load_from_string(self._file.model)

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
    model = _read_model(Path(path))
    beside = Path(path).with_suffix(".npz")
    source = Path(inputs_path) if inputs_path else beside if beside.exists() else None
    wanted = graphs.real_inputs(model)
    for value in (*wanted, *model.graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None) or graphs.dtype_of(value) == "object":
            raise BadInput(f"{value.name!r} is not a tensor of numbers; other inputs and outputs cannot be checked")
    arrays = _read_inputs(source, wanted) if source else make_up_inputs(model, tries_inputs)
    feeds = tuple((value.name, values.from_array(array)) for value, array in zip(wanted, arrays, strict=True))
    return Case(OnnxFile(Path(path).name, model.SerializeToString(), feeds), "", graphs.opset_of(model))


def _read_model(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    _require_small(size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.HasField("graph") or not model.graph.output or not model.opset_import:
            raise BadInput("not a whole ONNX model: it has no graph, outputs or opset; is the file truncated?")
        stored = (tensor.external_data for graph in graphs.all_graphs(model.graph) for tensor in graph.initializer)
        files = {path.parent / entry.value for entries in stored for entry in entries if entry.key == "location"}
        _require_small(size + sum(file.stat().st_size for file in files))
        onnx.load_external_data_for_model(model, str(path.parent))
    except DecodeError as error:
        raise BadInput("not an ONNX model, or a truncated one: it does not parse") from error
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BadInput(f"cannot read the model or its external data: {messages.summarize(error)}") from error
    return model


def _require_small(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise BadInput(f"the model takes {size / 2**30:.1f} GiB; the limit is {MAX_MODEL_BYTES / 2**30:.0f} GiB")


def _read_inputs(path: Path, wanted: list[onnx.ValueInfoProto]) -> list[np.ndarray]:
    try:
        if not zipfile.is_zipfile(path):
            raise BadInput(f"{path.name} is not an .npz file, or a truncated one")
        with np.load(path, allow_pickle=False) as archive:
            given = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(f"cannot read {path.name}: {messages.summarize(error)}") from error
    names = [value.name for value in wanted]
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
