"""The commands by name, and how the process ends."""

import importlib.metadata
import logging
import signal
import sys
from typing import Annotated, NoReturn

import typer

from fuzzer.cli import (
    bisect,
    browse,
    check,
    compare,
    doctor,
    file_issue,
    merge,
    ops,
    replay,
    report,
    run,
    set_status,
    settings,
    terminal,
)
from fuzzer.cli.streams import guard_streams
from fuzzer.cli.terminal import Exit
from fuzzer.workers.system import TERMINAL_SIGNALS, end_descendants
from oracles.cases import BadInput

_ENDING_SIGNALS = (*TERMINAL_SIGNALS, signal.SIGTERM)

logging.getLogger("corpus").addHandler(terminal.Warnings())
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    run.run,
    browse.list_,
    browse.show_,
    replay.replay,
    bisect.bisect,
    report.report,
    check.check,
    compare.compare,
    doctor.doctor,
    ops.ops,
    merge.merge,
    set_status.triage,
    file_issue.file,
):
    app.command(command.__name__.removesuffix("_"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(importlib.metadata.version("onnx-export-fuzzer"))
        raise typer.Exit


@app.callback()
def fuzz(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find bugs on the way from PyTorch through ONNX to the runtimes.

    Exit status: 0 done, 1 bugs, 2 wrong usage or input, 3 internal error, 130 interrupted.
    """
    context.default_map = settings.defaults(context.command.commands)  # type: ignore[attr-defined]


def invoke(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        return int(app(arguments or ["--help"], prog_name="fuzz", standalone_mode=False) or Exit.DONE)
    except (KeyboardInterrupt, typer.Abort):
        return Exit.INTERRUPTED
    except Exception as error:
        if hasattr(error, "format_message"):  # the parser's; Typer does not export their common class
            return terminal.complain(BadInput(error.format_message()))
        return terminal.complain(error)


def main() -> NoReturn:
    output = guard_streams()
    for number in _ENDING_SIGNALS:
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # under nohup, it goes on
            signal.signal(number, _interrupt)
    try:
        status = invoke(sys.argv[1:])
        _ignore_ending_signals()
    except KeyboardInterrupt:  # just as the command ended
        status = Exit.INTERRUPTED
    finally:
        end_descendants()
    output.flush()
    if output.error:
        status = max(status, terminal.complain(BadInput(f"cannot write the output: {output.error.strerror}")))
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    """Once only: a second Ctrl-C must not cut short the saving of what was found."""
    _ignore_ending_signals()
    raise KeyboardInterrupt


def _ignore_ending_signals() -> None:
    for number in _ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
