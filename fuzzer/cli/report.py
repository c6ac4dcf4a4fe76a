"""`fuzz report`."""

from pathlib import Path
from typing import Annotated

import typer

from corpus.findings import Finding, Status
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit
from fuzzer.plugins import all_plugins
from fuzzer.revisit import Trusted
from fuzzer.workers.worker import WorkerSettings
from oracles.cases import BadInput
from oracles.verdicts import Verdict


def report(
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Gets a folder for each finding.")],
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Every open bug, unless given.")] = None,
    workers: flags.Workers = None,
    plugin: flags.Plugins = None,
    script: flags.Scripts = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
) -> Exit:
    """Write report.md, repro.py and model.onnx for findings. Nothing is sent anywhere.

    Example: fuzz report 3fa2 --out reports
    """
    from corpus.store import Corpus
    from fuzzer.reporting import reports

    trusted, status, written = Trusted(all_plugins(plugin), flags.paths(script)), Exit.DONE, 0
    with Corpus(corpus_path) as corpus:
        findings = list(dict.fromkeys(map(corpus.finding, ids))) if ids else list(filter(_is_open, corpus.findings()))
        for finding in findings:
            if finding.verdict != Verdict.BUG or finding.status == Status.PENDING:
                state = "pending" if finding.verdict == Verdict.BUG else f"of the verdict {finding.verdict}"
                raise BadInput(f"finding {finding.id} is {state}, and only confirmed bugs have reports")
        settings = WorkerSettings(plugins=trusted.plugins, warm=((), ()))
        with flags.pool_for(findings, workers, settings) as pool, terminal.progress("Loading PyTorch…") as update:
            for finding, result in reports(corpus, pool, findings, trusted) if findings else ():
                if isinstance(result, BaseException):
                    status = max(status, terminal.complain(result, f"finding {finding.id}"))
                    continue
                try:
                    result.write(out / finding.id)
                except OSError as error:
                    raise BadInput(f"cannot write to {out}: {error.strerror}") from error
                written += 1
                update(f"{written} of {len(findings)} written")
                terminal.show(str(out / finding.id), f"  {finding.title}")
    terminal.say(f"{terminal.count(written, 'report')} in {out}." + " Read each before you file it." * bool(written))
    return status


def _is_open(finding: Finding) -> bool:
    return finding.verdict == Verdict.BUG and finding.status in (Status.OPEN, Status.REGRESSED)
