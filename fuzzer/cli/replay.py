"""`fuzz replay`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.findings import Finding, Status
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit
from fuzzer.plugins import all_plugins
from fuzzer.revisit import Trusted
from fuzzer.workers.worker import WorkerSettings
from oracles.verdicts import Verdict

if TYPE_CHECKING:
    from fuzzer.replay import Replayed


def replay(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Every bug, unless given.")] = None,
    workers: flags.Workers = None,
    case_time: flags.CaseTime = "30s",
    case_memory: flags.CaseMemory = WorkerSettings.megabytes,
    plugin: flags.Plugins = None,
    script: flags.Scripts = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
    as_json: flags.AsJson = False,
) -> Exit:
    """Run findings again with the installed libraries, and mark those that are fixed or back.

    Example: pip install -U torch && fuzz replay
    """
    from corpus.store import Corpus
    from fuzzer import replay as replaying

    trusted, seconds = Trusted(all_plugins(plugin), flags.paths(script)), flags.duration(case_time, "--case-time")
    write, status = terminal.say if as_json else terminal.show, Exit.DONE
    done: dict[str, Replayed] = {}
    with Corpus(corpus_path) as corpus:
        findings = list(dict.fromkeys(map(corpus.finding, ids))) if ids else list(filter(_is_bug, corpus.findings()))
        settings = WorkerSettings(seconds, case_memory, trusted.plugins, flags.exporters_of(findings))
        with flags.pool_for(findings, workers, settings) as pool, terminal.progress("Loading PyTorch…") as update:
            try:
                for one in replaying.replay(corpus, pool, findings, trusted) if findings else ():
                    done[one.finding.id] = one
                    update(f"{len(done)} of {len(findings)} replayed")
                    status = max(status, terminal.complain(one.error) if one.error else Exit(one.is_a_bug))
            except KeyboardInterrupt:
                status = Exit.INTERRUPTED
    results = [done[finding.id] for finding in findings if finding.id in done]
    for one in results:
        if ids or one.result != replaying.Result.STILL_FAILING:
            reason = f"  ({one.message})" if one.message else ""
            write((f"{one.result:14}", "bold"), (one.finding.id, "cyan"), f"  {one.finding.title}", (reason, "dim"))
    tally = ", ".join(f"{number} {result}" for result, number in Counter(one.result for one in results).items())
    write(f"{terminal.count(len(results), 'finding')} replayed{': ' * bool(tally)}{tally}.")
    if as_json:
        rows = [terminal.finding_json(one.finding) | {"result": one.result, "reason": one.message} for one in results]
        terminal.show_json(rows)
    return status


def _is_bug(finding: Finding) -> bool:
    return finding.verdict == Verdict.BUG and finding.status != Status.PENDING
