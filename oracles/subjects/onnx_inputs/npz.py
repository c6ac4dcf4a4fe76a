"""Reads the inputs of an ONNX model from an .npz file, or says in one line what is wrong with it."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from oracles import messages
from oracles.cases import BadInput
from oracles.onnx_graphs import graphs, reading
from oracles.subjects.onnx_inputs.axes import declared_axes, describe

_MAX_BYTES = 2 << 30
_HOW = "write it with np.savez(file, name=array, ...)"


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        _require_an_npz(path)
        with np.load(path, allow_pickle=False) as archive:
            return {name: _array(archive, name, path) for name in archive}
    except OSError as error:
        raise BadInput(f"cannot read {path.name}: {error.strerror or error}") from error
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise BadInput(f"cannot read {path.name}: {messages.summarize(error)}") from error


def read_inputs(path: Path, model: onnx.ModelProto) -> list[np.ndarray]:
    """By name or by position. Arrays under the names of the model's outputs are passed over."""
    wanted = graphs.real_inputs(model)
    names, given = [value.name for value in wanted], read_arrays(path)
    if set(given) == {f"arr_{i}" for i in range(len(names))}:  # np.savez without names
        given = {name: given[f"arr_{i}"] for i, name in enumerate(names)}
    missing = [name for name in names if name not in given]
    unknown = sorted(set(given).difference(names, (value.name for value in model.graph.output)))
    if missing or unknown:
        faults = [f"lacks {missing}"] if missing else []
        faults += [f"holds {unknown}, which the model does not take"] if unknown else []
        raise BadInput(f"{path.name} {' and '.join(faults)}; the model's inputs are {names}")
    return fitted([given[name] for name in names], wanted, path.name)


def fitted(arrays: Sequence[np.ndarray], wanted: Sequence[onnx.ValueInfoProto], file: str) -> list[np.ndarray]:
    """As a backend takes them. Raises `BadInput` unless they have the dtypes and shapes that are declared."""
    arrays = [_with_dtype(array, value, file) for array, value in zip(arrays, wanted, strict=True)]
    shapes = {value.name: array.shape for value, array in zip(wanted, arrays, strict=True)}
    seen: dict[str, tuple[str, int]] = {}
    for name, axes in declared_axes(wanted, shapes).items():
        pairs, has = list(zip(axes, shapes[name], strict=False)), f"input {name!r} has shape {list(shapes[name])}"
        if len(axes) != len(shapes[name]) or any(not axis.dims and axis.at({}) != size for axis, size in pairs):
            raise BadInput(f"{has} in {file}, but the model takes {describe(axes)}")
        for axis, size in pairs:
            first, its_size = seen.setdefault(axis.text, (name, size))
            if its_size != size:
                raise BadInput(
                    f"{has} in {file}, but the model takes {describe(axes)}, and {axis.text} is {its_size} in {first!r}"
                )
    return arrays


def _require_an_npz(path: Path) -> None:
    reading.refuse_an_lfs_pointer(path, path.name)
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if not start:
        raise BadInput(f"{path.name} is empty")
    if start == np.lib.format.MAGIC_PREFIX:
        raise BadInput(f"{path.name} is one array from np.save, not an .npz file: {_HOW}")
    if not zipfile.is_zipfile(path):
        raise BadInput(f"{path.name} is truncated" if start[:2] == b"PK" else f"{path.name} is no .npz file: {_HOW}")
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if others := [member.filename for member in members if not member.filename.endswith(".npy")]:
        is_torchs = any(name.endswith("data.pkl") for name in others)
        what = "a file from torch.save" if is_torchs else f"a zip archive that holds {others[0]}"
        raise BadInput(f"{path.name} is {what}, not an .npz file: {_HOW}")
    if (size := sum(member.file_size for member in members)) > _MAX_BYTES:
        raise BadInput(f"the arrays in {path.name} take {size / 2**30:.2f} GiB; the limit is {_MAX_BYTES >> 30} GiB")


def _array(archive: np.lib.npyio.NpzFile, name: str, path: Path) -> np.ndarray:
    try:
        array = archive[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        hint = "to save a dict, write np.savez(file, **inputs)"
        raise BadInput(f"{name!r} in {path.name} holds Python objects, not numbers: {hint}") from error
    except MemoryError as error:
        raise BadInput(f"{name!r} in {path.name} is damaged: it claims more elements than it holds") from error
    if not isinstance(array, np.ndarray):
        raise BadInput(f"{name!r} in {path.name} is no NumPy array: {_HOW}")
    return array


def _with_dtype(array: np.ndarray, value: onnx.ValueInfoProto, file: str) -> np.ndarray:
    dtype = graphs.dtype_of(value)
    if dtype == "bfloat16" and array.dtype == "V2":  # how NumPy saves it
        array = array.view(dtype)
    if array.dtype.name != dtype:
        raise BadInput(f"input {value.name!r} is {array.dtype.name} in {file}, but the model takes {dtype}")
    return array.astype(array.dtype.newbyteorder("="), order="C")
