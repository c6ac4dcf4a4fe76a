"""The files of the packages under test that differ from those of another environment."""

import filecmp
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_CODE = re.compile(r".*\.(py|pyd|dll|dylib|so(\.\d+)*)")


@dataclass(frozen=True)
class ChangedFile:
    path: str  # from the folder that its package lies in, such as `onnxscript/values.py`
    old: bytes | None = None  # the source before the change; None for compiled code
    new: bytes | None = None
    names: tuple[str, ...] = ()  # of compiled code, those that a patch shows

    @property
    def module(self) -> str:
        """Its package's."""
        return PurePosixPath(self.path).parts[0]


def differing_files(here: Mapping[str, str], there: Mapping[str, str]) -> Iterator[ChangedFile]:
    """Given the packages' folders by module. One that only one side has is no change to anything."""
    for module in here:
        ours, theirs = Path(here[module]), Path(there.get(module, here[module]))
        if ours.resolve() == theirs.resolve():
            continue
        for name in sorted(_code_in(ours) | _code_in(theirs)):
            new, old, path = ours / name, theirs / name, f"{module}/{name.as_posix()}"
            if new.exists() and old.exists() and (new.samefile(old) or filecmp.cmp(new, old, shallow=False)):
                continue
            yield ChangedFile(path, _source(old), _source(new)) if name.suffix == ".py" else ChangedFile(path)


def _code_in(folder: Path) -> set[Path]:
    return {file.relative_to(folder) for file in folder.rglob("*") if _CODE.fullmatch(file.name) and file.is_file()}


def _source(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""
