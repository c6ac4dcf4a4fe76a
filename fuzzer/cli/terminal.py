"""Writing to the terminal. Text from libraries, files and corpora is shown as text: never as markup or escapes."""

import json
import logging
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpus.findings import Finding, Status
from generators.origins import full_disk
from oracles.cases import BadInput
from oracles.remote import InternalError, PluginError
from oracles.results.blame import EXPORTER
from oracles.results.failures import Depth, Verdict

if TYPE_CHECKING:
    from rich.console import Console

Part = str | tuple[str, str]  # text, or text and its style

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PLAIN_PROGRESS_SECONDS = 10.0


class Exit(IntEnum):
    """The highest that applies wins."""

    DONE = 0
    BUGS = 1
    BAD_INPUT = 2
    INTERNAL_ERROR = 3
    INTERRUPTED = 130


def show(*parts: Part) -> None:
    """A line of the result."""
    _write(parts, stderr=False)


def say(*parts: Part) -> None:
    """A line about the work."""
    _write(parts, stderr=True)


def warn(text: str) -> None:
    say(("warning: ", "yellow"), text)


class Warnings(logging.Handler):
    """For the code that never prints."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def write_file(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error


def finding_json(finding: Finding) -> dict[str, Any]:
    return vars(finding) | {"bisections": list(map(asdict, finding.bisections))}


def finding_line(finding: Finding) -> tuple[Part, ...]:
    where = finding.exporter if finding.blame == EXPORTER and finding.exporter else finding.blame
    remarks = []
    if finding.status != Status.OPEN:
        remarks.append(str(finding.status))
    if finding.regression:
        remarks.append(finding.regression.words)
    if finding.rate < 1:
        remarks.append("flaky")
    if finding.depth == Depth.TRANSLATION:
        remarks.append("not run on a GPU")
    kind = finding.symptom if finding.verdict == Verdict.BUG else finding.verdict
    remark = f"  ({', '.join(remarks)})" if remarks else ""
    return (finding.id, "cyan"), "  ", (f"{kind:15}", "yellow"), f" {where:13} {finding.title}", (remark, "dim")


def complain(error: BaseException, about: str = "") -> Exit:
    about = about and f"{about}: "
    if not isinstance(error, BadInput) and (no_room := full_disk(error)):
        error = BadInput(f"cannot write a file: {no_room}")
    if isinstance(error, PluginError):
        say(("error: ", "red"), about, str(error).rstrip())
        return Exit.INTERNAL_ERROR
    if isinstance(error, BadInput):
        say(("error: ", "red"), about, " ".join(str(error).split()))
        return Exit.BAD_INPUT
    details = str(error) if isinstance(error, InternalError) else "".join(traceback.format_exception(error))
    say(("internal error: ", "red"), about, "this is a bug in the fuzzer, not in what it tests\n", details.rstrip())
    return Exit.INTERNAL_ERROR


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """One live line on a terminal. In a pipe, a plain line now and then."""
    if sys.stderr.isatty():
        from rich.text import Text

        with _console(stderr=True).status(Text(first)) as status:
            yield lambda text: status.update(Text(text))
        return
    latest, is_over = first, threading.Event()

    def update(text: str) -> None:
        nonlocal latest
        latest = text

    def repeat() -> None:
        while not is_over.wait(_PLAIN_PROGRESS_SECONDS):
            say(latest)

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield update
    finally:
        is_over.set()


def agrees(question: str) -> bool:
    """No answer is a no."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _write(parts: tuple[Part, ...], stderr: bool) -> None:
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    styled = [(_CONTROL.sub(lambda match: repr(match[0])[1:-1], text), style) for text, style in styled]
    stream = sys.stderr if stderr else sys.stdout
    if stream.isatty():
        from rich.text import Text

        _console(stderr).print(Text.assemble(*styled), soft_wrap=True)
    else:
        stream.write("".join(text for text, _ in styled) + "\n")  # in one piece, since progress comes from a thread
        stream.flush()


@cache
def _console(stderr: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr)
