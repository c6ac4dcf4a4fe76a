"""Loads the files that `fuzz check` takes, and says in one line what is wrong with one that it cannot use."""

import contextlib
import linecache
import runpy
import sys
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError

from generators.program import values
from generators.program.dtypes import DTYPES
from oracles import messages
from oracles.cases import BadInput, Case, OnnxFile
from oracles.exporters.base import Inputs
from oracles.onnx_graphs import graphs

MAX_MODEL_BYTES = 1 << 30  # a model crosses between processes as one protobuf, which ends at 2 GB
_MAX_GENERATED_ELEMENTS = 1 << 26
_SET_BY_FLAGS = {"dynamo": "--exporter", "opset_version": "--opset"}


@dataclass(frozen=True)
class UserModel:
    module: torch.nn.Module
    input_sets: list[Inputs]
    dynamic_axes: Mapping[int, list[int]]
    options: Mapping[str, Any]


def load_script(path: str) -> UserModel:
    folder = str(Path(path).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    with users_code(path, "the script"):
        names = runpy.run_path(path, run_name="checked_model")
    for name in ("model", "inputs"):
        if name not in names:
            raise BadInput(f"the script does not define `{name}`")
    model, inputs, more = names["model"], names["inputs"], names.get("more_inputs", [])
    if not callable(model) or isinstance(model, type):
        raise BadInput(f"`model` must be a module or a function, not {'a class' if callable(model) else _kind(model)}")
    if not isinstance(inputs, tuple | list):
        raise BadInput(f"`inputs` must be a tuple, not {_kind(inputs)}: write `inputs = (x,)`")
    if not isinstance(more, tuple | list) or any(
        not isinstance(one, tuple | list) or len(one) != len(inputs) for one in more
    ):
        raise BadInput(f"`more_inputs` must be a list of tuples of {len(inputs)}, like `inputs`")
    axes = _dynamic_axes(names.get("dynamic_axes") or {}, inputs)
    options = _export_options(names.get("export_kwargs") or {})
    if not any(key in options for key in ("dynamic_axes", "dynamic_shapes")):
        for other in more:
            _require_same_form(inputs, other, axes)
    if not isinstance(model, torch.nn.Module):
        model = type("Model", (torch.nn.Module,), {"forward": staticmethod(model)})()
    return UserModel(model.eval(), [tuple(one) for one in (inputs, *more)], axes, options)


@contextlib.contextmanager
def users_code(path: str, what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        line = line_in(path, error)
        raise BadInput(f"{what} raises {messages.summarize(error)}" + (f" ({line})" if line else "")) from error


def line_in(path: str, error: BaseException | None) -> str:
    """The innermost line of the user's file that an error passed through."""
    while error is not None:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if frame.filename == path:
                return describe_line(path, frame.lineno or 0)
        error = error.__cause__
    return ""


def describe_line(path: str, number: int) -> str:
    return f"{Path(path).name}:{number}: {linecache.getline(path, number).strip()}"


def load_onnx(path: str, inputs_path: str | None) -> Case:
    model = _read_model(Path(path))
    beside = Path(path).with_suffix(".npz")
    source = Path(inputs_path) if inputs_path else beside if beside.exists() else None
    wanted = graphs.real_inputs(model)
    for value in (*wanted, *model.graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None) or graphs.dtype_of(value) == "object":
            raise BadInput(f"{value.name!r} is not a tensor of numbers; other inputs and outputs cannot be checked")
    arrays = _read_inputs(source, wanted) if source else [_generate(value, seed) for seed, value in enumerate(wanted)]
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


def _generate(value: onnx.ValueInfoProto, seed: int) -> np.ndarray:
    dtype, declared = graphs.dtype_of(value), graphs.shape_of(value)
    if dtype not in DTYPES or declared is None:
        raise BadInput(f"cannot make up input {value.name!r} ({dtype}, shape {declared}): give it with --inputs")
    shape = tuple(2 if size is None else size for size in declared)
    if np.prod(shape, dtype=np.float64) > _MAX_GENERATED_ELEMENTS:
        raise BadInput(f"input {value.name!r} has more than {_MAX_GENERATED_ELEMENTS} elements: give it with --inputs")
    # Integers are often indices, for which 0 and 1 are the likeliest to be valid.
    return values.to_array(values.make(dtype, shape, "ordinary" if "float" in dtype else "fractions", seed))


def _dynamic_axes(given: Any, inputs: Any) -> dict[int, list[int]]:
    def fits(position: Any, axes: Any) -> bool:
        if type(position) is not int or not 0 <= position < len(inputs) or not torch.is_tensor(inputs[position]):
            return False
        rank = inputs[position].ndim
        return isinstance(axes, list | tuple | dict) and all(type(a) is int and -rank <= a < rank for a in axes)

    if not isinstance(given, dict) or not all(fits(*item) for item in given.items()):
        raise BadInput(f"`dynamic_axes` must map positions in `inputs` to their axes, like {{0: [0]}}, not {given!r}")
    return {position: [axis % inputs[position].ndim for axis in axes] for position, axes in given.items()}


def _export_options(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise BadInput(f"`export_kwargs` must be a dict, not {_kind(given)}")
    known = set(torch.onnx.export.__kwdefaults__ or ())
    for key in given:
        if key in _SET_BY_FLAGS:
            raise BadInput(f"`export_kwargs` must not set {key!r}: use {_SET_BY_FLAGS[key]}")
        if key not in known:
            raise BadInput(f"`export_kwargs` has {key!r}, which is not an option of torch.onnx.export")
    return given


def _require_same_form(inputs: Any, other: Any, axes: Mapping[int, list[int]]) -> None:
    def form(position: int, value: Any) -> Any:
        if not torch.is_tensor(value):
            return value if isinstance(value, int | float | str) else type(value)
        return value.dtype, ["any" if axis in axes.get(position, ()) else size for axis, size in enumerate(value.shape)]

    for position, (first, second) in enumerate(zip(inputs, other, strict=True)):
        if form(position, first) != form(position, second):
            both = f"{form(position, second)} against {form(position, first)}"
            raise BadInput(f"input {position} in `more_inputs` does not fit the export: {both}; see `dynamic_axes`")


def _kind(value: object) -> str:
    return f"a {type(value).__name__}"
