"""`fuzz file`: the one command that sends anything, and only once a person has agreed."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from corpus.findings import Finding, Status
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit, say, show
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.pool import Pool
from fuzzer.workers.process import WorkerSettings
from oracles.cases import BadInput

if TYPE_CHECKING:
    from corpus.output.reports import Report
    from corpus.store.corpus import Corpus


_LONGEST_LINK = 8000  # GitHub refuses more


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
        twins = tuple(twin for twin in corpus.named(finding_id)[1:] if twin.status.is_live)
        for one in (finding, *twins):
            if one.url or one.status in (Status.FILED, Status.IGNORED, Status.DUPLICATE):
                raise BadInput(f"finding {one.id} is {one.status} {one.url}; see `fuzz triage`")
        corpus.require_writable()  # or it could be filed twice
        report = _fresh_report(corpus, finding, UserFiles(all_plugins(plugin), flags.paths(script)))
        report = replace(report, alike=twins)
        if report.tracker is None:
            raise BadInput(
                f"no tracker fits its blame, {finding.blame}: write it out with `fuzz report`, and choose one"
            )
        afterwards = (
            f"fuzz triage {finding.cause if twins else finding.id} filed --url URL{flags.corpus_flag(corpus_path)}"
        )
        if not report.holds_its_script:
            raise BadInput(
                f"its script is too long for an issue, and gh attaches no file: write it out with `fuzz report`,"
                f" file it in {report.tracker.repository} with repro.py attached, and record that with `{afterwards}`"
            )
        repository, body = report.tracker.repository, report.body()
        issues = f"https://github.com/{repository}/issues"
        show((report.title, "bold"), "\n\n", body)
        show(
            f"Look for duplicates first: {issues}?{urlencode({'q': ' '.join(['is:issue', 'onnx', *finding.ops[-1:]])})}"
        )
        if not (gh := shutil.which("gh")):
            _show_link(issues, report.tracker.form, report.title, body, afterwards)
        elif terminal.agrees(f"File this in {repository}, in public and in your name?"):
            url = _create_issue(gh, repository, report.title, body)
            show(f"Filed: {url}")  # before the corpus is written, which may fail
            for one in (finding, *twins):
                corpus.update(one.id, status=Status.FILED, url=url)
        else:
            say("Nothing was filed.")
    return Exit.DONE


def _fresh_report(corpus: "Corpus", finding: Finding, user_files: UserFiles) -> "Report":
    from fuzzer.recheck.replay import ReplayResult, replay
    from fuzzer.recheck.report_building import reports

    with Pool(1, WorkerSettings(plugins=user_files.plugins)) as pool, terminal.progress("Reproducing it once more…"):
        (again,) = replay(corpus, pool, [finding], user_files)
        if again.result not in (ReplayResult.STILL_FAILING, ReplayResult.REGRESSED):
            raise again.error or BadInput(f"finding {finding.id} does not reproduce: {again.result}. {again.message}")
        ((_, report),) = reports(corpus, pool, [again.finding], user_files)
    if isinstance(report, BaseException):
        raise report
    return report


def _show_link(issues: str, form: str, title: str, body: str, afterwards: str) -> None:
    fields = {"title": title} | ({"template": form} if form else {})
    link = f"{issues}/new?{urlencode(fields | {'body': body})}"
    if len(link) > _LONGEST_LINK:
        draft = Path(tempfile.mkdtemp(), "report.md")
        draft.write_text(body, encoding="utf-8")
        link = f"{issues}/new?{urlencode(fields)}\nThe text is too long for a link: paste it from {draft}"
    show(f"There is no gh here. To file it yourself, open:\n{link}\nThen record it with: {afterwards}")


def _create_issue(gh: str, repository: str, title: str, body: str) -> str:
    command = [gh, "issue", "create", f"--repo={repository}", f"--title={title}", "--body-file=-"]
    environment = os.environ | {"GH_HOST": "github.com"}  # the user's may name their company's
    done = subprocess.run(
        command, env=environment, input=body, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    if done.returncode:
        raise BadInput(f"gh did not file it: {done.stderr.strip() or f'exit status {done.returncode}'}")
    return next((word for word in done.stdout.split()[::-1] if word.startswith("https://")), "")
