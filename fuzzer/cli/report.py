"""`fuzz report`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corpus import causes
from corpus.findings import Finding, Status
from fuzzer.cli import flags, terminal
from fuzzer.cli.terminal import Exit
from fuzzer.recheck.prerequisites import UserFiles
from fuzzer.workers.plugins import all_plugins
from fuzzer.workers.process import WorkerSettings
from fuzzer.workers.system import Warm
from oracles.cases import BadInput
from oracles.results.failures import Verdict

if TYPE_CHECKING:
    from corpus.output.reports import Report
    from corpus.store.corpus import Corpus

_SCRIPTS_ON_THE_PAGE = 1000  # each costs an export


def report(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Findings, causes or groups. Every open bug, unless given."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, callback=flags.writable_folder, help="Where to write.")
    ] = Path("reports"),
    html: Annotated[bool, typer.Option("--html", help="Write one page, index.html, instead.")] = False,
    pytest: Annotated[bool, typer.Option("--pytest", help="Write one test file, test_findings.py, instead.")] = False,
    workers: flags.Workers = None,
    plugin: flags.Plugins = None,
    script: flags.Scripts = None,
    corpus_path: flags.CorpusPath = flags.DEFAULT_CORPUS,
) -> Exit:
    """Write report.md, repro.py and model.onnx for findings. Nothing is sent anywhere.

    Example: fuzz report 3fa2 --out reports
    """
    from corpus.output.page import page
    from corpus.output.pytest_file import regression_tests
    from corpus.store.corpus import Corpus

    with Corpus(corpus_path) as corpus:
        maker = _Maker(corpus, UserFiles(all_plugins(plugin), flags.paths(script)), workers)
        chosen = _choose(corpus, ids or (), every_status=html)
        findings = list(dict.fromkeys(finding for members in chosen.values() for finding in members))
        if not (html or pytest):
            _write_folders(maker, chosen, out)
            return maker.status
        wanted = findings if pytest else [one for one in findings if one.status.is_live][:_SCRIPTS_ON_THE_PAGE]
        repros = {one.finding.id: one.repro for one in maker.reports(wanted, with_extent=False, strict=pytest)}
        if html:
            terminal.write_file(out / "index.html", page(corpus, findings, repros).encode())
            terminal.show(str(out / "index.html"))
        if pytest:
            scripts = [(finding, repros[finding.id].script) for finding in findings if finding.id in repros]
            terminal.write_file(out / "test_findings.py", regression_tests(scripts).encode())
            terminal.show(str(out / "test_findings.py"))
    return maker.status


class _Maker:
    def __init__(self, corpus: "Corpus", user_files: UserFiles, workers: int | None) -> None:
        self.status = Exit.DONE
        self._corpus, self._user_files, self._workers = corpus, user_files, workers

    def reports(self, findings: Sequence[Finding], with_extent: bool, strict: bool = True) -> Iterator["Report"]:
        """Unless `strict`, one that cannot run here is left out without a complaint."""
        from fuzzer.recheck.report_building import reports

        warm = Warm() if with_extent else flags.exporters_of(findings)
        settings = WorkerSettings(plugins=self._user_files.plugins, warm=warm)
        with flags.pool_for(findings, self._workers, settings) as pool, terminal.progress("Loading PyTorch…") as update:
            made = reports(self._corpus, pool, findings, self._user_files, with_extent)
            for done, (finding, result) in enumerate(made, 1):
                update(f"{done} of {len(findings)}")
                if not isinstance(result, BaseException):
                    yield result
                elif strict or not isinstance(result, BadInput):
                    self.status = max(self.status, terminal.complain(result, f"finding {finding.id}"))


def _choose(corpus: "Corpus", ids: Sequence[str], every_status: bool) -> dict[str, list[Finding]]:
    """By the name of its folder: a finding, or the members of a cause or a group."""
    is_whole = not ids or any(one.startswith("g") for one in ids)
    bugs = (
        [one for one in corpus.findings() if one.verdict == Verdict.BUG and one.status != Status.PENDING]
        if is_whole
        else []
    )
    bugs = [one for one in bugs if every_status or one.status in (Status.OPEN, Status.REGRESSED)]
    chosen = {} if ids else {finding.id: [finding] for finding in bugs}
    for name in ids:
        if name.startswith("g"):
            chosen[name] = [finding for finding in bugs if finding.group == name]
            if not chosen[name]:
                raise BadInput(f"no open bug is in the group {name!r}: see `fuzz list`")
        elif causes.is_an_id(name):
            leading, *twins = corpus.named(name)
            chosen[leading.cause] = [
                corpus.confirmed_bug(leading.id),
                *(twin for twin in twins if every_status or twin.status.is_live),
            ]
        else:
            finding = corpus.confirmed_bug(name)
            chosen[finding.id] = [finding]
    return chosen


def _write_folders(maker: _Maker, chosen: dict[str, list[Finding]], out: Path) -> None:
    folders: dict[str, list[str]] = {}
    for name, members in chosen.items():
        folders.setdefault(members[0].id, []).append(name)
    written = 0
    for made in maker.reports([chosen[names[0]][0] for names in folders.values()], with_extent=True):
        for name in folders[made.finding.id]:
            whole = replace(made, alike=tuple(chosen[name][1:]))
            for file, content in whole.files().items():
                terminal.write_file(out / name / file, content)
            terminal.show(str(out / name), f"  {whole.title}")
            written += 1
    advice = " Read each before you file it." if written else ""
    terminal.say(f"{terminal.count(written, 'report')} in {out}.{advice}")
