"""The files of the packages under test that a patch touches. The patch must be in the installed code already."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from fuzzer.changes.files import ChangedFile
from oracles.cases import BadInput

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@(.*)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".cu", ".cuh", ".td", ".wgsl", ".mm")
# Where a repository keeps a package's files elsewhere than its wheel does.
_MOVED = {
    "onnxruntime/python/tools/": "onnxruntime/",
    "aten/": "torch/aten/",
    "c10/": "torch/c10/",
    "lib/Conversion/": "torch_mlir/lib/",
}


@dataclass
class _Hunk:
    start: int  # in the new file, from 0
    heading: str
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)


def patched_files(patch: str, folders: Mapping[str, str]) -> tuple[list[ChangedFile], list[str]]:
    """Given the packages' folders by module. Also returns the paths that are no installed code, such as of tests."""
    changed, others = [], []
    hunks_by_path = _parse(_COLOUR.sub("", patch))
    if not hunks_by_path and patch.strip() and "diff --git" not in patch:
        raise BadInput("it is no unified diff: write it with `git diff BASE > FILE`")
    for written, hunks in hunks_by_path.items():
        paths = list(_installed_paths(written, folders))
        python = next((path for path in paths if path.endswith(".py") and _file(path, folders).is_file()), None)
        if python:
            changed.append(_before_and_after(python, _file(python, folders), hunks))
        elif paths and written.endswith(_COMPILED) and not re.search(r"(^|/)tests?/", written):
            changed.append(ChangedFile(paths[0], names=_names_in(written, hunks)))
        else:
            others.append(re.sub("^[ab]/", "", written))
    return changed, others


def _parse(patch: str) -> dict[str, list[_Hunk]]:
    hunks: dict[str, list[_Hunk]] = {}
    lines, path = iter(patch.split("\n")), ""
    for line in lines:
        if line.startswith(("--- ", "+++ ")) and "/dev/null" not in line:
            path = line[4:].partition("\t")[0].strip().strip('"').replace("\\", "/")
        elif path and (head := _HUNK.match(line)):
            olds, news = (int(count or 1) for count in (head[1], head[3]))
            hunk = _Hunk(int(head[2]) - bool(news), head[4])
            while len(hunk.old) < olds or len(hunk.new) < news:
                _take(next(lines, "the end"), hunk, path)
            hunks.setdefault(path, []).append(hunk)
    return hunks


def _take(line: str, hunk: _Hunk, path: str) -> None:
    """An editor may have stripped the space of an empty line."""
    sign, text = line[:1] or " ", line[1:].rstrip()
    if sign not in " +-\\":
        raise BadInput(f"a hunk for {path} is cut short")
    if sign in " -":
        hunk.old.append(text)
    if sign in " +":
        hunk.new.append(text)


def _installed_paths(written: str, folders: Mapping[str, str]) -> Iterator[str]:
    """Its endings that start with a package's name, the longest first."""
    parts = PurePosixPath(written).parts
    for start in range(len(parts) - 1):
        path = "/".join(parts[start:])
        path = next((new + path.removeprefix(old) for old, new in _MOVED.items() if path.startswith(old)), path)
        if path.partition("/")[0] in folders and ".." not in parts[start:]:
            yield path


def _file(path: str, folders: Mapping[str, str]) -> Path:
    module, _, rest = path.partition("/")
    return Path(folders[module], rest)


def _before_and_after(path: str, file: Path, hunks: list[_Hunk]) -> ChangedFile:
    """The last hunk is undone first, also in a series of commits."""
    lines = [line.rstrip() for line in file.read_text("utf-8").split("\n")]
    new = "\n".join(lines).encode()
    for hunk in reversed(hunks):
        size = len(hunk.new)
        places = [start for start in range(len(lines) + 1) if lines[start : start + size] == hunk.new]
        if not places:
            raise BadInput(f"it is not applied to {file}, near line {hunk.start + 1}: install the patched package")
        start = min(places, key=lambda place: abs(place - hunk.start))
        lines[start : start + size] = hunk.old
    return ChangedFile(path, "\n".join(lines).encode(), new)


def _names_in(path: str, hunks: list[_Hunk]) -> tuple[str, ...]:
    """The file's own, and those of the classes whose methods are patched."""
    text = "\n".join(line for hunk in hunks for line in (hunk.heading, *hunk.new))
    return tuple(
        dict.fromkeys([PurePosixPath(path).stem, *re.findall(r"^\s?\S.* ([A-Z]\w+)(?:<.*>)?::\w+\(", text, re.M)])
    )
