"""Reads an ONNX file with its external data, or says in one line what is wrong with it."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from oracles.cases import BadInput
from oracles.onnx_graphs import graphs, weights

MAX_MODEL_BYTES = 8 << 30
_MAPPED_FILES = 64  # each holds a file descriptor, and some exporters write a file for every tensor
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ZIP = b"PK\x03\x04"


class _External(NamedTuple):
    tensor: onnx.TensorProto
    file: Path
    offset: int

    def read(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(weights.size_of(self.tensor))


def read_model(path: Path, is_temporary: bool = False) -> onnx.ModelProto:
    """With its weights set aside, if it is large. Temporary files are not relied on later. Raises `BadInput`."""
    try:
        model = _parse(path)
        _load_external_data(model, path, is_temporary)
    except OSError as error:
        raise BadInput(f"cannot read {Path(error.filename or path).name}: {error.strerror}") from error
    return weights.set_aside(model)


def refuse_an_lfs_pointer(path: Path, what: str) -> None:
    if _starts_with(path, _LFS_POINTER):
        raise BadInput(f"{what} is only a Git LFS pointer: fetch the real file with `git lfs pull`")


def _starts_with(path: Path, start: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _parse(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    _require_within_the_limit(size)
    if size > weights.MAX_PROTOBUF_BYTES:
        raise BadInput("not an ONNX model: one ends at 2 GiB, and keeps any more weights in files of external data")
    refuse_an_lfs_pointer(path, "this")
    if _starts_with(path, _ZIP):
        raise BadInput("not an ONNX model but a zip archive, as PyTorch's and NumPy's own files are")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise BadInput("not an ONNX model, or a truncated one: it does not parse") from error
    if not model.HasField("graph") or not model.graph.output or not model.opset_import:
        raise BadInput("not a whole ONNX model: it has no graph, outputs or opset; is the file truncated?")
    if model.ir_version > onnx.IR_VERSION:
        raise BadInput(
            f"its IR version is {model.ir_version}, and onnx here knows up to {onnx.IR_VERSION}: upgrade onnx"
        )
    return model


def _require_within_the_limit(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise BadInput(f"the model takes {size / 2**30:.2f} GiB; the limit is {MAX_MODEL_BYTES >> 30} GiB")


def _load_external_data(model: onnx.ModelProto, path: Path, is_temporary: bool) -> None:
    """ONNX's own loader refuses symbolic links, of which the Hugging Face cache is made."""
    own = [_locate(tensor, path) for tensor in model.graph.initializer if _is_external(tensor)]
    inner = [_locate(tensor, path) for tensor in _inner_tensors(model) if _is_external(tensor)]
    size = path.stat().st_size + _size_of([*own, *inner])
    _require_within_the_limit(size)
    is_large = size >= weights.LARGE_MODEL_BYTES
    aside = [one for one in own if is_large and weights.is_large(one.tensor)]
    if size - _size_of(aside) > weights.MAX_PROTOBUF_BYTES:
        raise BadInput("over 2 GiB of its weights lie in nodes or subgraphs; only the main graph's may take as much")
    for one in [*inner, *(one for one in own if not (is_large and weights.is_large(one.tensor)))]:
        weights.embed(one.tensor, one.read())
    if is_temporary or len({one.file for one in aside}) > _MAPPED_FILES:
        weights.write_aside((one.tensor, one.read()) for one in aside)
        return
    for one in aside:
        weights.leave_in(*one)


def _size_of(externals: list[_External]) -> int:
    return sum(weights.size_of(one.tensor) for one in externals)


def _is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def _inner_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """All but the main graph's initializers."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    inner = [graph for node in nodes for body in graphs.subgraphs(node) for graph in graphs.all_graphs(body)]
    for graph in inner:
        yield from graph.initializer
        nodes += graph.node
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield attribute.t
        yield from attribute.tensors


def _locate(tensor: onnx.TensorProto, model_path: Path) -> _External:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), entries.get("offset") or "0"
    if not location or "\0" in location or not offset.isdecimal() or not _has_a_size(tensor):
        raise BadInput(f"the model's note on the external data of {tensor.name!r} is damaged")
    file, size = _data_file(location, model_path), weights.size_of(tensor)
    if (entries.get("length") or "0") not in ("0", str(size)):
        raise BadInput(f"{tensor.name!r} takes {size} bytes, but the model gives it {entries['length']} in {location}")
    if (has := file.stat().st_size) < (needs := int(offset) + size):
        raise BadInput(
            f"its external data {location} is truncated, or another model's: {has} bytes, and {needs} are needed"
        )
    return _External(tensor, file, int(offset))


def _has_a_size(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type in onnx.helper.get_all_tensor_dtypes() and min(tensor.dims, default=0) >= 0


def _data_file(location: str, model_path: Path) -> Path:
    """Beside the model as it was named, or else beside the file to which that name is a link."""
    parts = PureWindowsPath(location)  # which takes either kind of slash
    if parts.anchor or ".." in parts.parts:
        raise BadInput(f"its external data {location} lies outside the model's folder, which ONNX forbids")
    places = [folder.joinpath(*parts.parts) for folder in (model_path.parent, model_path.resolve().parent)]
    file = next((place for place in places if place.is_file()), None)
    if file is None and places[0].is_symlink():
        raise BadInput(f"its external data {location} is a link to {places[0].readlink()}, which is missing")
    if file is None:
        raise BadInput(f"its external data {location} is missing: that file belongs beside the model")
    refuse_an_lfs_pointer(file, f"its external data {location}")
    return file
