"""`fuzz triage` and `fuzz file`: what a person decides about a finding."""

import shutil
import subprocess
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

import typer

from corpus.findings import Finding, Status
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, say, show
from fuzzer.recheck.requirements import Trusted
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.output.reports import Report
    from corpus.store.corpus import Corpus

_LONGEST_LINK = 8000  # GitHub refuses more


class Decision(StrEnum):
    IGNORED = "ignored"
    FILED = "filed"
    DUPLICATE = "duplicate"
    OPEN = "open"


def triage(
    finding_id: flags.FindingId,
    status: Annotated[Decision | None, typer.Argument(help="Left out, only the note or the URL changes.")] = None,
    of: Annotated[str | None, typer.Option(metavar="ID", help="The finding that this one duplicates.")] = None,
    note: Annotated[str | None, typer.Option(help="Why.")] = None,
    url: Annotated[str | None, typer.Option(help="Where it is filed.")] = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
) -> Exit:
    """Mark a finding as ignored, filed or a duplicate, or open it again. Campaigns and replays respect that.

    Example: fuzz triage 3fa2 ignored --note "we never export int8"
    """
    from corpus.store.corpus import Corpus

    if of and status not in (None, Decision.DUPLICATE):
        raise BadInput("--of goes with the status duplicate")
    with Corpus(corpus_path) as corpus:
        finding = corpus.confirmed_bug(finding_id)
        if of:
            original = corpus.finding(of)
            if original.id == finding.id:
                raise BadInput("a finding cannot be a duplicate of itself")
            status, note = Decision.DUPLICATE, f"Duplicate of {original.id}. {note or ''}".strip()
        changes = {
            key: value for key, value in {"status": status, "note": note, "url": url}.items() if value is not None
        }
        if not changes:
            raise BadInput(f"give a status ({', '.join(Decision)}), --note or --url")
        corpus.update(finding.id, **changes)
        show(*terminal.finding_line(corpus.finding(finding.id)))
    return Exit.DONE


def file(
    finding_id: flags.FindingId,
    plugin: flags.Plugins = None,
    script: flags.Scripts = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
) -> Exit:
    """Reproduce one bug, show the draft of its report, ask, and then file it through gh.

    There is no way to skip the question: maintainers refuse automatic reports.

    Example: fuzz file 3fa2
    """
    from corpus.store.corpus import Corpus

    with Corpus(corpus_path) as corpus:
        finding = corpus.confirmed_bug(finding_id)
        if finding.url or finding.status in (Status.FILED, Status.IGNORED, Status.DUPLICATE):
            raise BadInput(f"finding {finding.id} is {finding.status} {finding.url}; see `fuzz triage`")
        report = _fresh_report(corpus, finding, Trusted(all_plugins(plugin), flags.paths(script)))
        if report.tracker is None:
            raise BadInput(
                f"no tracker fits its blame, {finding.blame}: write it out with `fuzz report`, and choose one"
            )
        repository, body = report.tracker.repository, report.body()
        issues = f"https://github.com/{repository}/issues"
        show((report.title, "bold"), "\n\n", body)
        show(
            f"Look for duplicates first: {issues}?{urlencode({'q': ' '.join(['is:issue', 'onnx', *finding.ops[-1:]])})}"
        )
        if not (gh := shutil.which("gh")):
            _show_link(
                issues, report.title, body, f"fuzz triage {finding.id} filed --url URL{flags.corpus_flag(corpus_path)}"
            )
        elif _agrees(f"File this in {repository}, in public and in your name? [y/N] "):
            url = _create_issue(gh, repository, report.title, body)
            show(f"Filed: {url}")  # before the corpus is written, which may fail
            corpus.update(finding.id, status=Status.FILED, url=url)
        else:
            say("Nothing was filed.")
    return Exit.DONE


def _fresh_report(corpus: "Corpus", finding: Finding, trusted: Trusted) -> "Report":
    from fuzzer.recheck.replay import Result, replay
    from fuzzer.recheck.report_building import reports

    with Pool(1, WorkerSettings(plugins=trusted.plugins)) as pool, terminal.progress("Reproducing it once more…"):
        (again,) = replay(corpus, pool, [finding], trusted)
        if again.result not in (Result.STILL_FAILING, Result.REGRESSED):
            raise again.error or BadInput(f"finding {finding.id} does not reproduce: {again.result}. {again.message}")
        ((_, report),) = reports(corpus, pool, [again.finding], trusted)
    if isinstance(report, BaseException):
        raise report
    return report


def _agrees(question: str) -> bool:
    try:
        return input(question).strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _show_link(issues: str, title: str, body: str, afterwards: str) -> None:
    link = f"{issues}/new?{urlencode({'title': title, 'body': body})}"
    if len(link) > _LONGEST_LINK:
        draft = Path(tempfile.mkdtemp(), "report.md")
        draft.write_text(body, encoding="utf-8")
        link = f"{issues}/new?{urlencode({'title': title})}\nThe text is too long for a link: paste it from {draft}"
    show(f"There is no gh here. To file it yourself, open:\n{link}\nThen record it with: {afterwards}")


def _create_issue(gh: str, repository: str, title: str, body: str) -> str:
    command = [gh, "issue", "create", f"--repo={repository}", f"--title={title}", "--body-file=-"]
    done = subprocess.run(command, input=body, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if done.returncode:
        raise BadInput(f"gh did not file it: {done.stderr.strip() or f'exit status {done.returncode}'}")
    return next((word for word in done.stdout.split()[::-1] if word.startswith("https://")), "")
