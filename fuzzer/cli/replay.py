"""`fuzz replay`."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.findings import Finding, Status
from corpus.output.junit import Entry, junit
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.process import WorkerSettings
from oracles.results.failures import Verdict

if TYPE_CHECKING:
    from fuzzer.recheck.other_python import OtherPython, ScriptRun
    from fuzzer.recheck.replay import Replayed, ReplayResult

_COLUMN = 15  # at least
_MOST_DIFFERENCES = 3  # in a heading


def replay(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Every bug, unless given.")] = None,
    python: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Also run the scripts with this Python. Repeatable."),
    ] = None,
    junit_path: flags.Junit = None,
    workers: flags.Workers = None,
    case_time: flags.CaseTime = "30s",
    case_memory: flags.CaseMemory = WorkerSettings.megabytes,
    plugin: flags.Plugins = None,
    script: flags.Scripts = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
    as_json: flags.AsJson = False,
) -> Exit:
    """Run findings again with the installed libraries, and mark those that are fixed or back.

    Example: fuzz replay --python ../nightly/bin/python
    """
    from corpus.store.corpus import Corpus
    from fuzzer.recheck import replay as replaying
    from fuzzer.recheck.other_python import OtherPython, compare

    user_files, seconds = UserFiles(all_plugins(plugin), flags.paths(script)), flags.duration(case_time, "--case-time")
    status = Exit.DONE
    done: dict[str, Replayed] = {}
    theirs: dict[str, list[ScriptRun]] = {}
    with Corpus(corpus_path) as corpus, ExitStack() as stack:
        named = dict.fromkeys(finding for name in ids or () for finding in corpus.named(name))
        findings = list(named or filter(_is_bug, corpus.findings()))
        update = stack.enter_context(terminal.progress("Loading PyTorch…"))
        others = [stack.enter_context(OtherPython(path, user_files.plugins)) for path in python or ()]
        for other in others:
            other.require_a_start()
        settings = WorkerSettings(seconds, case_memory, user_files.plugins, flags.exporters_of(findings))
        pool = stack.enter_context(flags.pool_for(findings, workers, settings))
        try:
            for one in replaying.replay(corpus, pool, findings, user_files):
                done[one.finding.id] = one
                update(f"{len(done)} of {len(findings)} replayed")
                status = max(status, terminal.complain(one.error) if one.error else Exit(one.is_a_bug))
            for finding, outcomes in compare(corpus, pool, list(filter(_is_bug, findings)), user_files, others):
                theirs[finding.id] = outcomes
                update(f"{len(theirs)} of {len(findings)} run elsewhere")
        except KeyboardInterrupt:
            status = Exit.INTERRUPTED
    results = [done[finding.id] for finding in findings if finding.id in done]
    write = terminal.say if as_json else terminal.show
    if others:
        _show_table(results, others, theirs, write)
    else:
        _show_news(results, bool(ids), write)
    if junit_path:
        terminal.write_file(junit_path, junit("fuzz replay", [_entry(one) for one in results]))
    if as_json:
        terminal.show_json(
            [
                terminal.finding_json(one.finding)
                | {"result": one.result, "reason": one.message}
                | _elsewhere_as_json(others, theirs.get(one.finding.id, []))
                for one in results
            ]
        )
    return status


def _is_bug(finding: Finding) -> bool:
    return finding.verdict == Verdict.BUG and finding.status != Status.PENDING


def _show_news(results: list["Replayed"], everything: bool, write: Callable[..., None]) -> None:
    for one in results:
        if everything or one.result != "still failing":
            reason = f"  ({one.message})" if one.message else ""
            write((f"{one.result:14}", "bold"), (one.finding.id, "cyan"), f"  {one.finding.title}", (reason, "dim"))
    write(f"{terminal.count(len(results), 'finding')} replayed{_tally([one.result for one in results])}.")


def _elsewhere_as_json(others: list["OtherPython"], runs: list["ScriptRun"]) -> dict[str, dict[str, str]]:
    by_python = {str(other.python): run for other, run in zip(others, runs, strict=False)}
    return {
        "elsewhere": {python: run.result for python, run in by_python.items()},
        "elsewhere_reasons": {python: run.reason for python, run in by_python.items() if run.reason},
    }


def _show_table(
    results: list["Replayed"],
    others: list["OtherPython"],
    theirs: "dict[str, list[ScriptRun]]",
    write: Callable[..., None],
) -> None:
    heads = ["here", *_headings(others)]
    widths = [max(len(head) + 2, _COLUMN) for head in heads]
    write((f"{'':12}" + "".join(map(str.ljust, heads, widths)), "bold"))
    for one in results:
        runs = theirs.get(one.finding.id, [])
        row: list[str] = [one.result, *(run.result for run in runs)]
        row += ["-"] * (len(heads) - len(row))
        cells = (
            (cell.ljust(width), "dim" if cell == "still failing" else "bold")
            for cell, width in zip(row, widths, strict=True)
        )
        write((f"{one.finding.id:12}", "cyan"), *cells, one.finding.title)
        for head, reason in zip(heads, [one.message, *(run.reason for run in runs)], strict=False):
            if reason:
                write((f"{'':12}{head}: {reason}", "dim"))
    write(f"here{_tally([one.result for one in results])}")
    for i, other in enumerate(others):
        write(f"{other.python}{_tally([runs[i].result for runs in theirs.values()])}")


def _headings(others: list["OtherPython"]) -> list[str]:
    """By the versions that differ from those here, or by its path where that would not tell it from another."""
    from fuzzer.recheck.other_python import this_environment

    here = this_environment().versions
    headings = []
    for other in others:
        versions = other.environment.versions
        differing = [
            f"{name} {version}"
            for name, version in versions.items()
            if name in here and version.partition("+")[0] != here[name].partition("+")[0]
        ]
        differing.sort(key=lambda text: text.startswith("python "))
        headings.append(", ".join(differing[:_MOST_DIFFERENCES]) + (", …" if differing[_MOST_DIFFERENCES:] else ""))
    return [
        heading if heading and headings.count(heading) == 1 else str(other.python)
        for heading, other in zip(headings, others, strict=True)
    ]


def _tally(results: "list[ReplayResult]") -> str:
    counts = ", ".join(f"{number} {result}" for result, number in Counter(results).items())
    return f": {counts}" if counts else ""


def _entry(one: "Replayed") -> Entry:
    name, message = f"{one.finding.id} {one.finding.title}", f"{one.result}. {one.message}".strip()
    if one.is_a_bug or one.error:
        return Entry(one.finding.blame, name, "error" if one.error else "failure", message)
    return Entry(one.finding.blame, name, None if one.result == "fixed" else "skipped", message)
