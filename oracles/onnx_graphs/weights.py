"""A large model's weights are *set aside*: they stay on disk, and the `ModelProto` only says where.

Such a model is cheap to copy, check and serialize, and may exceed the 2 GiB at which a protobuf ends. It has a meaning
only in the process that made it. What leaves the process, or goes to a library that has to see the weights, is
`embedded` first. Only the initializers of the main graph are set aside, and a small model is left as it is.
"""

import hashlib
import math
import mmap
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

LARGE_MODEL_BYTES = 8 << 20
MAX_PROTOBUF_BYTES = (1 << 31) - 1
_LARGE_TENSOR_ELEMENTS = 1 << 12  # shape inference reads the values of small ones
_ALIGNMENT = 64
_MARK = "#"  # ONNX's checker looks for no file at a location that starts so


class Place(NamedTuple):
    location: str
    offset: int
    length: int


_files: dict[str, memoryview] = {}  # mapped, by location
_written: dict[bytes, Place] = {}  # by digest, so that exporting or rewriting a model again takes no more room
_viewed: dict[int, Place] = {}  # by the id of an array that `to_array` has made


def set_aside(model: onnx.ModelProto) -> onnx.ModelProto:
    """Takes the model over: only what is returned may be used."""
    tensors = [one for one in model.graph.initializer if is_large(one) and one.HasField("raw_data")]
    if sum(map(size_of, tensors)) + bytes_aside(model) < LARGE_MODEL_BYTES:
        return model
    write_aside((tensor, tensor.raw_data) for tensor in tensors)
    light = onnx.ModelProto()
    light.CopyFrom(model)  # a message frees nothing until all of it is dropped
    return light


def write_aside(contents: Iterable[tuple[onnx.TensorProto, bytes]]) -> None:
    """Into a file without a name, which is gone with the process however that ends."""
    location, new = f"{_MARK}written-{len(_files)}", dict[bytes, Place]()
    with tempfile.TemporaryFile() as file:
        for tensor, data in contents:
            if len(data) != size_of(tensor):  # for the checker to see
                embed(tensor, data)
                continue
            digest = hashlib.sha256(data).digest()
            if digest not in _written and digest not in new:
                new[digest] = Place(location, file.tell(), len(data))
                file.write(data)
                file.write(bytes(-len(data) % _ALIGNMENT))
            _point(tensor, _written.get(digest) or new[digest])
        if new:
            file.flush()
            _files[location] = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            _written.update(new)


def leave_in(tensor: onnx.TensorProto, path: Path, offset: int) -> None:
    """Sets a tensor aside in the file in which it lies already. Its location is the same in every process."""
    status = path.stat()
    identity = f"{path.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
    location = f"{_MARK}file-{hashlib.sha256(identity).hexdigest()[:16]}"
    if location not in _files:
        with path.open("rb") as file:
            _files[location] = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    _point(tensor, Place(location, offset, size_of(tensor)))


def embedded(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that holds all of its weights. It can be serialized only if the model `fits_a_protobuf`."""
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    for tensor, place in _aside(whole):
        embed(tensor, bytes(_data_at(place)))
    return whole


def fits_a_protobuf(model: onnx.ModelProto) -> bool:
    return model.ByteSize() + bytes_aside(model) <= MAX_PROTOBUF_BYTES


def bytes_aside(model: onnx.ModelProto) -> int:
    return sum(place.length for _, place in _aside(model))


def locations_in(model: onnx.ModelProto) -> set[str]:
    return {place.location for _, place in _aside(model)}


def files_of(model: onnx.ModelProto) -> dict[str, memoryview]:
    """The contents of the files in which its weights lie, by the locations that it gives for them."""
    return {location: _files[location] for location in locations_in(model)}


def outlives_the_process(model: onnx.ModelProto) -> bool:
    """Whether its weights are found again by another process that has read the same ONNX file."""
    return all(location.startswith(f"{_MARK}file-") for location in locations_in(model))


def as_feeds(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model without the weights that are set aside, and those as arrays."""
    arrays = {tensor.name: to_array(tensor) for tensor, _ in _aside(model)}
    if not arrays:
        return model, {}
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.graph.ClearField("initializer")
    bare.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name not in arrays)
    return bare, arrays


def to_array(tensor: onnx.TensorProto) -> np.ndarray:
    """Like `numpy_helper.to_array`. One that is set aside is not copied, and read only as far as it is used."""
    place = _place_of(tensor)
    if place is None:
        return numpy_helper.to_array(tensor)
    if _bits(tensor) < 8:
        packed = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(_data_at(place)))
        array = numpy_helper.to_array(packed)
    else:
        array = np.frombuffer(_data_at(place), helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)
    _viewed[id(array)] = place
    weakref.finalize(array, _viewed.pop, id(array))
    return array


def to_tensor(array: np.ndarray, name: str) -> onnx.TensorProto:
    """Like `numpy_helper.from_array`. What `to_array` has made of a weight that is set aside stays aside."""
    if id(array) not in _viewed:
        return numpy_helper.from_array(array, name)
    tensor = onnx.TensorProto(name=name, data_type=helper.np_dtype_to_tensor_dtype(array.dtype), dims=array.shape)
    _point(tensor, _viewed[id(array)])
    return tensor


def is_large(tensor: onnx.TensorProto) -> bool:
    is_numeric = tensor.data_type in helper.get_all_tensor_dtypes() and tensor.data_type != onnx.TensorProto.STRING
    return is_numeric and math.prod(tensor.dims) >= _LARGE_TENSOR_ELEMENTS


def size_of(tensor: onnx.TensorProto) -> int:
    """In bytes, by its shape and dtype."""
    return -(-math.prod(tensor.dims) * _bits(tensor) // 8)


def _bits(tensor: onnx.TensorProto) -> int:
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    packed = re.match(r"(?:u?int|float)([246])(?!\d)", dtype.name)
    return int(packed[1]) if packed else 8 * dtype.itemsize


def _aside(model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, Place]]:
    return ((tensor, place) for tensor in model.graph.initializer if (place := _place_of(tensor)))


def _place_of(tensor: onnx.TensorProto) -> Place | None:
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if not entries.get("location", "").startswith(_MARK):
        return None
    return Place(entries["location"], int(entries["offset"]), int(entries["length"]))


def _data_at(place: Place) -> memoryview:
    return _files[place.location][place.offset : place.offset + place.length]


def _point(tensor: onnx.TensorProto, place: Place) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place._asdict().items():
        tensor.external_data.add(key=key, value=str(value))


def embed(tensor: onnx.TensorProto, data: bytes) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = data
