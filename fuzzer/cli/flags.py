"""Flags that several commands share, and the parsing of their values."""

import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from corpus.findings import Finding
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import Warm, core_count
from oracles.cases import BadInput

DEFAULT_CORPUS = Path("fuzz-corpus.db")
MAX_WORKERS = 512
_SQLITE_HEADER = b"SQLite format 3\0"


def with_home(path: Path | None) -> Path | None:
    """The shell leaves the `~` in `--flag=~/file`, and CI systems leave it in a variable."""
    return path and Path(os.path.expanduser(path))


def writable_file(given: Path | None) -> Path | None:
    """Refuses at the start a file that could not be written at the end. It is left as it is."""
    path = with_home(given)
    try:
        if path and path.is_file():
            with path.open("r+b") as file:
                if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                    raise BadInput(f"{path} is a database, and would be overwritten")
        elif path and not path.exists():
            _try_to_create(path.parent)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    return path


def writable_folder(given: Path | None) -> Path | None:
    """Refuses at the start a folder that could not be written at the end. It is not created yet."""
    path = with_home(given)
    try:
        if path:
            _try_to_create(path)
    except OSError as error:
        raise BadInput(f"cannot write in {path}: {error.strerror}") from error
    return path


def _try_to_create(folder: Path) -> None:
    nearest = next(one for one in (folder, *folder.absolute().parents) if os.path.lexists(one))
    tempfile.TemporaryFile(dir=nearest).close()


CorpusPath = Annotated[
    Path, typer.Option("--corpus", envvar="FUZZ_CORPUS", callback=with_home, help="The corpus file.")
]
FindingId = Annotated[str, typer.Argument(metavar="ID", help="The id of a finding or a cause, or its start.")]
Junit = Annotated[
    Path | None,
    typer.Option("--junit", dir_okay=False, callback=writable_file, help="Also write JUnit XML to this file."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout, and all else on stderr.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=MAX_WORKERS, metavar="N", help="Worker processes.  [default: one per core]")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", exists=True, dir_okay=False, help="A Python file to run in every worker. Repeatable."),
]
Scripts = Annotated[
    list[Path] | None,
    typer.Option("--script", exists=True, dir_okay=False, help="A checked file that findings come from. Repeatable."),
]
CaseTime = Annotated[str, typer.Option(metavar="TIME", help="Time limit for each stage of one case.")]
CaseMemory = Annotated[int, typer.Option(min=64, metavar="MB", help="Memory that one case may take.")]


def duration(text: str, flag: str) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", text.strip())
    if not match or not float(match[1]):
        raise BadInput(f"{flag} {text!r} is not a length of time: write it like 90s, 10m or 2h")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def paths(given: Iterable[Path] | None) -> tuple[str, ...]:
    return tuple(str(path.absolute()) for path in given or ())


def corpus_flag(path: Path) -> str:
    """For a command that the user is told to type next."""
    return "" if path == DEFAULT_CORPUS else f" --corpus {shlex.quote(str(path))}"


def pool_for(findings: Sequence[Finding], workers: int | None, settings: WorkerSettings) -> Pool:
    return Pool(max(1, min(workers or core_count(), len(findings))), settings)


def exporters_of(findings: Sequence[Finding]) -> Warm | None:
    names = tuple({finding.exporter for finding in findings if finding.exporter})
    return Warm(names) if names else None
