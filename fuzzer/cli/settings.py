"""Settings: `[tool.fuzz]` in pyproject.toml."""

import codecs
import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from oracles.cases import BadInput

PYPROJECT = Path("pyproject.toml")
_MAX_BYTES = 16 << 20
_FOR_EVERY_COMMAND = ("corpus", "plugin", "workers")
_NOT_A_SETTING = ("json", "help")


def defaults(commands: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By command and parameter. The keys are the flags of `fuzz run`."""
    table, found = _table(), dict[str, dict[str, Any]]({name: {} for name in commands})
    valid = [key for key in _parameters(commands["run"]) if key not in _NOT_A_SETTING]
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in valid:
            close = difflib.get_close_matches(key.lower(), valid, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(valid)}"
            raise BadInput(f"{PYPROJECT}: [tool.fuzz] has no setting {written!r}: {hint}")
        for name in commands if key in _FOR_EVERY_COMMAND else ["run"]:
            # `check` stores nothing unless it is told to on the spot.
            if (parameter := _parameters(commands[name]).get(key)) and (name, key) != ("check", "corpus"):
                found[name][parameter.name] = _as_flag_values(written, value, parameter)
    return found


def overrules(context: typer.Context, parameter: str, *others: str) -> bool:
    """Whether it comes from the command line, and none of the others does."""

    def is_typed(name: str) -> bool:
        source = context.get_parameter_source(name)
        return source is not None and source.name == "COMMANDLINE"

    return is_typed(parameter) and not any(map(is_typed, others))


def _table() -> dict[str, Any]:
    text = read_text(PYPROJECT) if PYPROJECT.is_file() else ""
    if "fuzz" not in text:
        return {}
    try:
        tools = tomllib.loads(text).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{PYPROJECT} is not valid TOML: {error}") from error
    table = tools.get("fuzz", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise BadInput(f"{PYPROJECT}: tool.fuzz must be a table: write [tool.fuzz]")
    return table


def _parameters(command: Any) -> dict[str, Any]:
    return {flag[2:]: parameter for parameter in command.params for flag in parameter.opts if flag.startswith("--")}


def _as_flag_values(key: str, value: Any, parameter: Any) -> str | list[str]:
    if parameter.is_flag and isinstance(value, bool):
        return str(value)
    is_repeatable = parameter.multiple
    items = value if isinstance(value, list) and is_repeatable else [value]
    if any(type(item) not in (str, int, float) for item in items):
        wanted = "a text or a number, or a list of them" if is_repeatable else "a text or a number"
        raise BadInput(f"{PYPROJECT}: {key} in [tool.fuzz] must be {wanted}, not {value!r}")
    texts = [os.path.expanduser(str(item)) for item in items]  # as the shell would, for a flag
    return texts if is_repeatable else texts[0]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise BadInput(f"{path} is larger than {_MAX_BYTES >> 20} MB")
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell's > writes
    # What is not UTF-8 is in a comment or a title, or else fails later, by name.
    return re.sub(r"\r\n?", "\n", data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace"))
