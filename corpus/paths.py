"""Corpora and reports travel, so neither holds a path of the machine that made it."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from corpus.findings import Specimen

ELSEWHERE = "…"  # in the place of the folders that are left out

_SEPARATOR = re.compile(r"[/\\]")
_ROOT = re.compile(r"(?<![\w/\\.~…+-])(?:/|[A-Za-z]:[/\\])(?=[^\s/\\])")
_ANYONES_HOME = re.compile(r"(?<![\w/\\.~…+-])(?:/home|/Users|[A-Za-z]:\\+Users)[/\\]+[^\s/\\\"']+(?=[/\\])")
_LIBRARIES = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_LONGEST_PATH = 1000


def place_of(path: str, folder: Path) -> str:
    """A user's file as a corpus in `folder` knows it: by its path from there if it is inside, or else by its name."""
    file, folder = Path(os.path.abspath(path)), Path(os.path.abspath(folder))
    for inner, outer in ((file, folder), (file.parent.resolve() / file.name, folder.resolve())):
        if inner.is_relative_to(outer) and outer != outer.parent:
            return inner.relative_to(outer).as_posix()
    return f"{ELSEWHERE}/{file.name}"


def without_paths(text: str) -> str:
    """Of a path on this machine, only the file's name stays, or its place in a library.

    What only looks like one, such as the node "/encoder/layer.0/MatMul", is left as it is.
    """
    kept, done = [], 0
    for root in _ROOT.finditer(text):
        if root.start() >= done and (folder := _folder_at(text[root.start() : root.start() + _LONGEST_PATH])):
            library = _LIBRARIES.match(folder)
            kept += [text[done : root.start()], folder[library.end() :] if library else f"{ELSEWHERE}/"]
            done = root.start() + len(folder)
    return _ANYONES_HOME.sub("~", "".join([*kept, text[done:]]))


def texts_without_paths(value: Any) -> Any:
    """For what is about to become JSON."""
    if isinstance(value, dict):
        return {key: texts_without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [texts_without_paths(item) for item in value]
    return without_paths(value) if isinstance(value, str) else value


def messages_without_paths(specimen: Specimen) -> Specimen:
    failure, blame = specimen.failure, specimen.blame
    message, details, line = map(without_paths, (failure.message, failure.details, failure.user_line))
    failure = replace(failure, message=message, details=details, user_line=line)
    evidence, view = tuple(map(without_paths, blame.evidence)), without_paths(blame.backend_view)
    ordinary = specimen.ordinary and messages_without_paths(specimen.ordinary)
    blame = replace(blame, evidence=evidence, backend_view=view)
    return replace(specimen, failure=failure, blame=blame, ordinary=ordinary)


def _folder_at(text: str) -> str:
    """The longest start of the text that names a folder here. Only the disk can tell, since names may hold spaces."""
    folder = ""
    for separator in list(_SEPARATOR.finditer(text))[1:]:
        if not os.path.isdir(text[: separator.start()]):
            break
        folder = text[: separator.end()]
    last = re.match(r"[\w.-]*\w", text[len(folder) :])
    if folder and last and os.path.isdir(folder + last[0]):
        return folder + last[0]
    if len(_SEPARATOR.findall(folder)) > 2 or Path(folder) == Path.home():
        return folder
    # One folder proves little: a module may well be called `data`, and /home is on every machine.
    has_a_suffix = re.match(r"[\w./\\-]*\w\.[A-Za-z]", text[len(folder) :])
    return folder if has_a_suffix and not _ANYONES_HOME.match(text) else ""
