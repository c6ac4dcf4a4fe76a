"""`fuzz run --changed` and `--diff`: what has changed, and the options that follow from it."""

from dataclasses import replace
from pathlib import Path

from fuzzer.changes.change import Change, change_of
from fuzzer.changes.files import differing_files
from fuzzer.changes.patches import patched_files
from fuzzer.changes.scope import Scope, scope_of, transforms_left_out
from fuzzer.cli import terminal
from fuzzer.cli.settings import read_text
from fuzzer.cli.terminal import count, say
from fuzzer.recheck.other_python import Environment, this_environment
from fuzzer.search.options import Options, ProgramSource
from oracles.cases import BadInput

_NAMES_SHOWN = 8


def read_change(baseline: Environment | None, takes_all: bool, diff: Path | None) -> Change:
    """What the patch touches, and with `takes_all` whatever else differs from the `baseline`."""
    folders = this_environment().folders
    differing = list(differing_files(folders, baseline.folders)) if baseline else []
    files = differing if takes_all else []
    others: list[str] = []
    if diff:
        text = read_text(diff)
        try:
            patched, others = patched_files(text, folders)
        except BadInput as error:
            raise BadInput(f"{diff}: {error}") from error
        if baseline and patched and {file.module for file in patched}.isdisjoint(file.module for file in differing):
            raise BadInput(f"{diff}: the baseline has the same {patched[0].module} as this Python, patch included")
        files = list({file.path: file for file in (*files, *patched)}.values())
    change = change_of(files, folders)
    if others:
        say(f"No code of an installed package under test: {_some(others)}.")
    if change.code:
        say(f"Changed: {_some([one.name for one in change.code])}.")
    if change.wholes:
        say(f"Changed, with no lines to watch: {_some(change.wholes)}. All that it runs is aimed at.")
    if not change:
        terminal.warn("no code under test has changed, so nothing is aimed at")
    return change


def aimed(options: Options, change: Change, has_sources: bool) -> Options:
    """With the parts that run the change, unless the user has chosen others."""
    scope = scope_of(change.paths)
    if not options.transforms and (left_out := transforms_left_out(change.paths)):
        terminal.warn(f"{', '.join(left_out)} changed too, which needs a run of its own, with --transform")
    sources = options.sources if has_sources or options.exporters else tuple(map(ProgramSource, scope.sources))
    is_narrower = ProgramSource.TORCH in sources and set(scope.exporters) != set(Scope().exporters)
    return replace(
        options,
        exporters=options.exporters or (scope.exporters if is_narrower else ()),
        backends=options.backends or scope.backends,
        transforms=options.transforms or scope.transforms,
        sources=sources,
    )


def _some(names: list[str]) -> str:
    more = f" and {count(len(names) - _NAMES_SHOWN, 'other')}" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
