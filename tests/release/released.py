"""What the release left behind, and how today's interface is held against it.

The tests of this folder reach the product only as its users do. The data may gain entries, and never loses any.
"""

import dataclasses
import enum
import inspect
import json
import os
from pathlib import Path

import typer.main

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

from fuzzer import api
from fuzzer.cli.app import app

HERE = Path(__file__).parent
FORMAT1 = HERE / "format1"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_KEYWORD = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
JSON_TYPES = {"str": (str,), "int": (int,), "number": (int, float), "bool": (bool,)}


def load(name):
    return json.loads((HERE / name).read_text(encoding="utf-8"))


def commands():
    """The command line, in the form of interface/commands.json."""
    root = typer.main.get_command(app)
    return {name: _command(command) for name, command in {"fuzz": root, **root.commands}.items()}


def _command(command):
    flags, arguments = {}, []
    for parameter in command.params:
        kind = getattr(parameter, "type", parameter)  # where older versions of Typer keep the limits
        facts = {
            "required": parameter.required,
            "repeatable": parameter.multiple or parameter.nargs == -1,
            "choices": _choices(parameter),
            "min": getattr(kind, "min", None),
            "max": getattr(kind, "max", None),
            "environment": [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar,
        }
        facts = {key: value for key, value in facts.items() if value is not False and value not in (None, [])}
        if parameter.param_type_name == "argument":
            arguments.append(facts)
        else:
            takes_value = not (parameter.is_flag or parameter.count)
            flags |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], {"takes_value": takes_value} | facts)
    return {"arguments": arguments, "flags": flags}


def _choices(parameter):
    if hasattr(parameter, "type"):
        return list(map(str, getattr(parameter.type, "choices", ())))
    annotation = parameter.type_descriptor.annotation
    return [member.value for member in annotation] if isinstance(annotation, enum.EnumType) else []


def command_breaks(old, new):
    for kind, olds, news in (
        ("flag", old["flags"], new["flags"]),
        ("argument", dict(enumerate(old["arguments"])), dict(enumerate(new["arguments"]))),
    ):
        yield from (f"{kind} {key} is gone" for key in olds if key not in news)
        yield from (f"{kind} {key} is new and required" for key in news if key not in olds and "required" in news[key])
        for key in olds.keys() & news.keys():
            yield from (f"{kind} {key} {how}" for how in _narrowings(olds[key], news[key]))


def _narrowings(old, new):
    infinity = float("inf")
    broken = {
        "differs in whether it takes a value": old.get("takes_value") != new.get("takes_value"),
        "has become required": "required" in new and "required" not in old,
        "is no longer repeatable": "repeatable" in old and "repeatable" not in new,
        "has lost a choice": "choices" in new and not set(old.get("choices", ())) <= set(new["choices"]),
        "has a higher minimum": "min" in old and new.get("min", -infinity) > old["min"],
        "has a lower maximum": "max" in old and new.get("max", infinity) < old["max"],
        "has lost its environment variable": not set(old.get("environment", ())) <= set(new.get("environment", ())),
    }
    return [how for how, is_so in broken.items() if is_so]


def python_api():
    """`fuzzer.api`, in the form of interface/api.json."""
    return {name: _api_entry(getattr(api, name)) for name in api.__all__}


def _api_entry(thing):
    if not inspect.isclass(thing):
        return {"parameters": _parameters(thing)}
    ours = [base for base in thing.__mro__ if base.__module__ not in ("builtins", "enum", "abc", "typing")]
    names = sorted({name for base in ours for name in vars(base) if not name.startswith("_")})
    methods = [name for name in names if inspect.isroutine(getattr(thing, name))]
    entry = {
        "bases": [base.__name__ for base in (str, Exception) if issubclass(thing, base)],
        "attributes": sorted({*names, *(name for base in ours for name in inspect.get_annotations(base))} - {*methods}),
        "abstract": sorted(getattr(thing, "__abstractmethods__", ())),
        "methods": {name: _parameters(getattr(thing, name)) for name in methods},
    }
    if issubclass(thing, enum.Enum):
        return entry | {"members": {name: member.value for name, member in thing.__members__.items()}}
    if dataclasses.is_dataclass(thing):
        entry["fields"] = [field.name for field in dataclasses.fields(thing)]
    # A plugin is handed its `Draw`, and never makes one.
    if thing is not api.Draw and any("__init__" in vars(base) or "__new__" in vars(base) for base in ours):
        entry["parameters"] = _parameters(thing)
    elif issubclass(thing, Exception):
        entry["parameters"] = [["args", "VAR_POSITIONAL", "optional"]]
    return entry


def _parameters(function):
    return [
        [one.name, one.kind.name, "required" if one.default is one.empty and "VAR" not in one.kind.name else "optional"]
        for one in inspect.signature(function).parameters.values()
        if one.name != "self"
    ]


def api_breaks(old, new):
    for key in ("bases", "attributes", "methods", "fields", "members"):
        yield from (f"{name} is gone from its {key}" for name in old.get(key, ()) if name not in new.get(key, ()))
    for name, value in old.get("members", {}).items():
        if new.get("members", {}).get(name, value) != value:
            yield f"{name} has another value"
    yield from (f"subclasses must now define {name}" for name in new.get("abstract", ()) if name not in old["abstract"])
    if "parameters" in old:
        yield from _signature_breaks(old["parameters"], new.get("parameters", []))
    for name in old.get("methods", {}).keys() & new.get("methods", {}).keys():
        yield from (f"{name}: {how}" for how in _signature_breaks(old["methods"][name], new["methods"][name]))


def _signature_breaks(old, new):
    old_order, new_order = ([name for name, kind, _ in some if kind in POSITIONAL] for some in (old, new))
    old_kinds, new_kinds = ({name: kind for name, kind, _ in some} for some in (old, new))
    has_varargs = "VAR_POSITIONAL" in old_kinds.values()
    if (new_order if has_varargs else new_order[: len(old_order)]) != old_order:
        yield f"the positional parameters were {old_order}, and are {new_order}"
    for name, kind in old_kinds.items():
        if kind in BY_KEYWORD and new_kinds.get(name) not in BY_KEYWORD:
            yield f"{name} cannot be given by keyword"
        if kind.startswith("VAR") and kind not in new_kinds.values():
            yield f"*{name} is gone"
    were_required = {name for name, _, need in old if need == "required"}
    yield from (f"{name} is now required" for name, _, need in new if need == "required" and name not in were_required)


def json_breaks(shape, values, path=""):
    """Holds all the values seen at one place against their shape.

    A shape is the name of a type, `[shape]`, `{"*": shape}` for a map, or `{field: shape}`. A field whose name ends
    in `?` may be null. Each place must show a value at least once, or its type would go untested.
    """
    types = JSON_TYPES[shape] if isinstance(shape, str) else (type(shape),)
    if not values:
        yield f"{path} never has a value"
    elif wrong := [value for value in values if type(value) not in types]:
        yield f"{path} is {wrong[0]!r}, and was {shape}"
    elif isinstance(shape, list):
        yield from json_breaks(shape[0], [item for value in values for item in value], f"{path}[]")
    elif isinstance(shape, dict) and "*" in shape:
        yield from json_breaks(shape["*"], [item for value in values for item in value.values()], f"{path}.*")
    elif isinstance(shape, dict):
        for field, inner in shape.items():
            name = field.removesuffix("?")
            if any(name not in value for value in values):
                yield f"{path}.{name} is missing"
            else:
                seen = [value[name] for value in values if value[name] is not None or field == name]
                yield from json_breaks(inner, seen, f"{path}.{name}")
