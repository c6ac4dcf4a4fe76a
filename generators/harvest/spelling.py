"""Writes a call that a model has made as the catalogue would: required arguments by position, the rest by keyword."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from generators.catalogue import catalogue, find_op
from generators.eager.aten_mode import aten_name
from generators.eager.execution import resolve
from generators.eager.model_calls import NO_ARGUMENTS, spellings_by_function
from generators.program.render import PROPERTIES

_WHERE_IT_LIVES = (torch.device, torch.memory_format, torch.layout)
_NO_KEYWORDS = (*NO_ARGUMENTS, "pin_memory", "non_blocking")
# Python's operators, where they do not arrive as their op's method.
_OPERATORS = {"and": "&", "or": "|", "xor": "^", "invert": "~", "floordiv": "//", "mod": "%", "pow": "**", "sub": "-"}
_OPERATORS |= {"div": "/", "truediv": "/", "matmul": "@", "eq": "==", "ne": "!=", "lshift": "<<", "rshift": ">>"}
_CASTS = {"float": torch.float32, "double": torch.float64, "half": torch.float16, "bfloat16": torch.bfloat16}
_CASTS |= {"long": torch.int64, "int": torch.int32, "short": torch.int16, "bool": torch.bool, "byte": torch.uint8}
_END = 2**62


@dataclass(frozen=True)
class Spelled:
    """Its arguments are still the model's own tensors."""

    op: str
    spelling: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


def name_of(function: Any) -> str:
    """As a person would look for it."""
    if isinstance(function, torch._ops.OpOverload):
        return str(function._schema.name)
    name = getattr(function, "__name__", type(function).__name__)
    return str(function.__self__.__name__ if name == "__get__" else name)


def spell_function(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Spelled | None:
    name = name_of(function)
    args = tuple(arg for arg in args if not isinstance(arg, _WHERE_IT_LIVES))
    if name in ("__getitem__", "__setitem__"):
        return _spelled_as("[]" if name == "__getitem__" else "[]=", args)
    if name in _CASTS:
        return _spelled_as(".to", (args[0], _CASTS[name]))
    if f".{name}" in PROPERTIES:
        return _spelled_as(f".{name}", args)
    if function not in spellings_by_function():
        return _operator(name, args) if name.startswith("__") else None
    op, spelling = spellings_by_function()[function]
    split = _by_signature if inspect.isfunction(function) else _by_schemas
    args, kwargs = split(function, args, kwargs)
    return Spelled(op, spelling, args, _options(kwargs))


def _operator(name: str, args: tuple[Any, ...]) -> Spelled | None:
    word = name.strip("_")
    if word in _OPERATORS:
        return _spelled_as(_OPERATORS[word], args)
    if word[:1] in "ri" and word[1:] in _OPERATORS:  # reflected, or in place
        return _spelled_as(_OPERATORS[word[1:]], args[::-1] if word[0] == "r" else args)
    return None


def _spelled_as(spelling: str, args: tuple[Any, ...]) -> Spelled | None:
    ops = [entry.name for entry in catalogue().values() if spelling in entry.spellings]
    if len(ops) > 1:  # "-" is both a negation and a difference, and only the second is reflected
        ops = [op for op in ops if any(len(_required(schema)) == len(args) for schema in _schemas(op))]
    return Spelled(ops[0], spelling, args) if ops else None


def _options(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in kwargs.items()
        if key not in _NO_KEYWORDS and value is not None and not isinstance(value, _WHERE_IT_LIVES)
    }


def _by_signature(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    parameters = inspect.signature(function).parameters
    if any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in parameters.values()):
        return args, kwargs
    given = dict(zip(parameters, args, strict=False)) | kwargs
    required = tuple(given.pop(name) for name, one in parameters.items() if one.default is one.empty)
    return required, {key: value for key, value in given.items() if not _is_default(value, parameters[key].default)}


def _by_schemas(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A compiled function has no signature, but its ATen op has one for each overload."""
    schemas = _schemas(function.__name__)
    if not schemas or not args or not torch.is_tensor(args[0]):
        return args, kwargs
    if len(args) > 2 and all(type(arg) is int for arg in args[1:]) and any(map(_takes_one_list, schemas)):
        return (args[0], args[1:]), kwargs
    required, options = list(args), dict(kwargs)
    fewest = min(len(_required(schema)) for schema in schemas)
    while len(required) > fewest and (name := _name_at(len(required) - 1, schemas)):
        options = {name: required.pop()} | options
    while len(required) < fewest and (name := _name_at(len(required), schemas)) in options:
        required.append(options.pop(name))
    for formal in (formal for schema in schemas for formal in schema.arguments):
        if _is_default(options.get(formal.name), formal.default_value):
            del options[formal.name]
    return tuple(required), options


def _name_at(position: int, schemas: list[Any]) -> str:
    """Of the argument there, if the overloads agree on it."""
    names = {formal.name for schema in schemas for formal in _positional(schema)[position : position + 1]}
    return names.pop() if len(names) == 1 and names != {"other"} else ""


def _schemas(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []
    return [
        schema
        for schema in schemas
        if schema.arguments
        and isinstance(schema.arguments[0].type, torch.TensorType)
        and not any(one.is_out or one.name == "names" for one in schema.arguments)
    ]


def _positional(schema: Any) -> list[Any]:
    return [formal for formal in schema.arguments if not formal.kwarg_only]


def _required(schema: Any) -> list[Any]:
    return [formal for formal in _positional(schema) if not formal.has_default_value()]


def _takes_one_list(schema: Any) -> bool:
    """Such a list may be given as several arguments."""
    return [isinstance(formal.type, torch.ListType) for formal in _positional(schema)] == [False, True]


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(default, list) and default:  # one number stands for all of its items
        items = list(value) if isinstance(value, tuple | list) else [value] * len(default)
        return all(type(item) is int for item in items) and items == default
    return isinstance(value, bool | int | float | str) and value == default


# What a saved model calls


def spell_aten_op(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Spelled]:
    """Guesses, since an ATen op need not take its arguments as the public function does. Run each to see."""
    formals = {formal.name: formal for formal in func._schema.arguments}
    given = dict(zip(formals, args, strict=False)) | kwargs
    name = aten_name(func)
    if name in _AS_SUBSCRIPT:
        yield from filter(None, [_spelled_as("[]", (args[0], _AS_SUBSCRIPT[name](*args[1:])))])
    if name.startswith("__"):
        yield from filter(None, [_operator(name, args)])
    op = find_op(name) or find_op(name.lstrip("_").removesuffix("_copy")) if func.namespace == "aten" else None
    if op is None:
        return
    spelling = catalogue()[op].spellings[0]
    required = {key: value for key, value in given.items() if not formals[key].has_default_value()}
    options = {key: value for key, value in given.items() if key not in required}
    options = _options(
        {key: value for key, value in options.items() if not _is_default(value, formals[key].default_value)}
    )
    if spelling[0].isalpha() and inspect.isfunction(function := resolve(spelling)):
        yield Spelled(op, spelling, *_by_names(function, required, options))
    plain = tuple(value for value in required.values() if not isinstance(value, _WHERE_IT_LIVES))
    for count in reversed(range(1, len(plain) + 1)):  # a private op takes further arguments
        yield Spelled(op, spelling, plain[:count], options)


def _by_names(function: Any, required: dict[str, Any], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A required parameter whose name the op does not have takes the first argument that is left over."""
    parameters, given = inspect.signature(function).parameters, required | options
    left_over = (value for key, value in given.items() if key not in parameters)
    names = [name for name, one in parameters.items() if one.default is one.empty]
    args = tuple(given[name] if name in given else next(left_over, None) for name in names)
    args, kwargs = _by_signature(
        function, args, {key: given[key] for key in parameters if key in given and key not in names}
    )
    return args, _options(kwargs)


def _slice(dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> tuple[Any, ...]:
    item = slice(start or None, None if end is None or end >= _END else end, None if step == 1 else step)
    return (*[slice(None)] * dim, item) if dim >= 0 else (..., item, *[slice(None)] * (-dim - 1))


def _index(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


_AS_SUBSCRIPT: dict[str, Callable[..., tuple[Any, ...]]] = {"slice": _slice, "index": _index}
