"""Programs as JSON, with exact tensor bits."""

import base64
import hashlib
from collections.abc import Mapping, MutableMapping
from typing import Any

from generators.program.dtypes import ALL_DTYPES, ITEM_SIZE
from generators.program.program import (
    LEAF_KINDS,
    Arg,
    Body,
    Call,
    DType,
    InvalidProgram,
    Layer,
    Leaf,
    Program,
    Ref,
    Tensor,
)

Json = Any
Blobs = MutableMapping[str, bytes]
INLINE_BYTES = 4096


def program_to_json(program: Program, blobs: Blobs | None = None) -> Json:
    """Given `blobs`, large tensors go there under their SHA-256; without, all are inline."""
    return {
        "leaves": [
            {
                "name": leaf.name,
                "kind": leaf.kind,
                "dynamic_axes": list(leaf.dynamic_axes),
                "values": [tensor_to_json(value, blobs) for value in (leaf.value, *leaf.more_values)],
            }
            for leaf in program.leaves
        ],
        "calls": [_call_to_json(call, blobs) for call in program.calls],
        "outputs": list(program.outputs),
    }


def program_from_json(data: Json, blobs: Mapping[str, bytes] | None = None) -> Program:
    try:
        return Program(
            tuple(_leaf_from_json(leaf, {} if blobs is None else blobs) for leaf in data["leaves"]),
            tuple(_call_from_json(call, {} if blobs is None else blobs) for call in data["calls"]),
            tuple(data["outputs"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidProgram(f"malformed program: {type(error).__name__}: {error}") from error


def bytes_to_json(data: bytes, blobs: Blobs | None) -> Json:
    if blobs is None or len(data) <= INLINE_BYTES:
        return base64.b64encode(data).decode()
    address = hashlib.sha256(data).hexdigest()
    blobs[address] = data
    return {"blob": address}


def bytes_from_json(data: Json, blobs: Mapping[str, bytes]) -> bytes:
    return base64.b64decode(data, validate=True) if isinstance(data, str) else blobs[data["blob"]]


def tensor_to_json(tensor: Tensor, blobs: Blobs | None) -> Json:
    return {"dtype": tensor.dtype, "shape": list(tensor.shape), "data": bytes_to_json(tensor.data, blobs)}


def tensor_from_json(data: Json, blobs: Mapping[str, bytes]) -> Tensor:
    return Tensor(data["dtype"], tuple(map(int, data["shape"])), bytes_from_json(data["data"], blobs))


def _leaf_from_json(data: Json, blobs: Mapping[str, bytes]) -> Leaf:
    first, *more = values = [tensor_from_json(value, blobs) for value in data["values"]]
    if data["kind"] not in LEAF_KINDS:
        raise ValueError(f"unknown kind of leaf {data['kind']!r}")
    for value in values:
        _require_whole(data["name"], value)
    return Leaf(data["name"], first, data["kind"], tuple(map(int, data["dynamic_axes"])), tuple(more))


def _require_whole(name: str, tensor: Tensor) -> None:
    if len(tensor.data) != tensor.size * ITEM_SIZE[tensor.dtype]:
        raise ValueError(f"the data of {name!r} does not fit its shape")


def _call_to_json(call: Call, blobs: Blobs | None) -> Json:
    data = {"op": call.op, "spelling": call.spelling, **_arguments_to_json(call)}
    data |= {"results": list(call.results), "unpacks": call.unpacks}
    if call.layer:
        state = [[key, tensor_to_json(tensor, blobs)] for key, tensor in call.layer.state]
        data["layer"] = {"name": call.layer.name, **_arguments_to_json(call.layer), "state": state}
    if call.nesting:
        data["nesting"] = _arg_to_json(call.nesting)
    return data


def _call_from_json(data: Json, blobs: Mapping[str, bytes]) -> Call:
    layer = _layer_from_json(data["layer"], blobs) if "layer" in data else None
    results, unpacks, nesting = tuple(data["results"]), bool(data["unpacks"]), _arg_from_json(data.get("nesting"))
    return Call(data["op"], data["spelling"], *_arguments_from_json(data), results, unpacks, layer, nesting)


def _layer_from_json(data: Json, blobs: Mapping[str, bytes]) -> Layer:
    state = tuple((key, tensor_from_json(tensor, blobs)) for key, tensor in data["state"])
    for key, tensor in state:
        _require_whole(key, tensor)
    return Layer(data["name"], *_arguments_from_json(data), state)


def _arguments_to_json(called: Call | Layer) -> dict[str, Json]:
    return {
        "args": [_arg_to_json(arg) for arg in called.args],
        "kwargs": [[key, _arg_to_json(value)] for key, value in called.kwargs],
    }


def _arguments_from_json(data: Json) -> tuple[tuple[Arg, ...], tuple[tuple[str, Arg], ...]]:
    args = tuple(_arg_from_json(arg) for arg in data["args"])
    return args, tuple((key, _arg_from_json(value)) for key, value in data["kwargs"])


def _arg_to_json(arg: Arg) -> Json:
    match arg:
        case Ref(name):
            return {"ref": name}
        case DType(name):
            return {"dtype": name}
        case Body(parameters, calls, returns):
            inside = [_call_to_json(call, None) for call in calls]
            return {"parameters": _arg_to_json(parameters), "calls": inside, "returns": _arg_to_json(returns)}
        case float():
            return {"float": repr(arg)}  # JSON has no inf or NaN
        case complex():
            return {"complex": repr(arg)}
        case slice():
            return {"slice": [_arg_to_json(part) for part in (arg.start, arg.stop, arg.step)]}
        case tuple():
            return {"tuple": [_arg_to_json(item) for item in arg]}
        case list():
            return [_arg_to_json(item) for item in arg]
    return {"ellipsis": True} if arg is Ellipsis else arg


def _names_from_json(data: Json) -> Arg:
    return Ref(data["ref"]) if "ref" in data else tuple(map(_names_from_json, data["tuple"]))


def _arg_from_json(data: Json) -> Arg:
    match data:
        case {"ref": str(name)}:
            return Ref(name)
        case {"dtype": name} if name in ALL_DTYPES:
            return DType(name)
        case {"parameters": {"tuple": parameters}, "calls": calls, "returns": returns}:
            inside = tuple(_call_from_json(call, {}) for call in calls)
            return Body(tuple(map(_names_from_json, parameters)), inside, _names_from_json(returns))
        case {"float": text}:
            return float(text)
        case {"complex": str(text)}:
            return complex(text)
        case {"slice": parts}:
            return slice(*map(_arg_from_json, parts))
        case {"tuple": items}:
            return tuple(map(_arg_from_json, items))
        case {"ellipsis": _}:
            return Ellipsis
        case list():
            return [_arg_from_json(item) for item in data]
        case None | bool() | int() | str():
            return data
    raise ValueError(f"unknown argument {data!r}")
